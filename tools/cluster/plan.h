// From a job to the roles that a cluster runs.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "tools/cluster/manager.h"
#include "tools/launcher/local_node.h"

namespace baton {

// Beyond the workers' grace period: for the coordinator to finish its record, and then for its role to leave.
inline constexpr absl::Duration kNoticeAllowance = absl::Seconds(30);

inline bool UsesCluster(const proto::Job& job) { return job.launcher().kind() != "local"; }

// The folder need not exist.
ClusterPlan PlanCluster(const RunFolder& folder, const proto::Job& job, proto::Run::Kind kind);

// Null for the launchers "local" and "manual", which have none.
std::unique_ptr<ClusterManager> ManagerFor(const proto::Job::Launcher& settings);

// What would be submitted or, with no manager, the commands to start. InvalidArgument if the job cannot be launched so.
absl::StatusOr<std::string> DescribeLaunch(const RunFolder& folder, const proto::Job& job, proto::Run::Kind kind);

// For a proxy that keeps its name at the service in the run's folder. A copy of the run has another name.
ServiceLink SharedLink(ServiceLink service, const ClusterPlan& plan);

}  // namespace baton
