// A plan as Kubernetes objects. docs/kubernetes.md says what each setting becomes.
#pragma once

#include "absl/status/statusor.h"
#include "base/json.h"
#include "tools/cluster/manager.h"

namespace baton::kubernetes {

// On each Job and each pod. Their values are the plan's name and the role's.
inline constexpr char kRunLabel[] = "baton/run";
inline constexpr char kRoleLabel[] = "baton/role";

// A List with a Job for each role, whose pods run as this process's user. InvalidArgument, naming the key, if a setting
// cannot be used.
absl::StatusOr<Json> JobsOf(const ClusterPlan& plan);

}  // namespace baton::kubernetes
