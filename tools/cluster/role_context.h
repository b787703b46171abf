// What the three kinds of role have in common. Each returns the exit code that PlannedRole describes.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/clock.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "tools/cluster/manager.h"
#include "tools/cluster/submission.h"

namespace baton {

struct RoleContext {
  RunFolder folder;  // Absolute.
  proto::Run run;
  ClusterPlan plan;
  Submission submission;
  std::string name;
  std::string host;  // By which the others reach this one.
  absl::Time started = MonotonicNow();
};

inline constexpr absl::Duration kRolePollInterval = absl::Milliseconds(200);

// Waits for a moment. True if the manager, or the user, has given notice.
bool AwaitNotice();

// False once the submission has ended, which it does here if the coordinator's role has been away for too long.
bool IsStillWanted(const RoleContext& role);

absl::StatusOr<int> RunCoordinatorRole(const RoleContext& role);
absl::StatusOr<int> RunSandboxRole(const RoleContext& role);
absl::StatusOr<int> RunWorkerRole(const RoleContext& role, int rank);

// The variable's value, if it is set and is a number.
std::optional<int> NumberFromEnvironment(const char* variable);

}  // namespace baton
