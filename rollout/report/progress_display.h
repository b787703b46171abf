// What a running job prints to standard error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "proto/ledger.pb.h"
#include "rollout/scheduler/scheduler.h"

namespace baton {

// A line for each step and evaluation. Below them, a terminal gets one live line; a pipe gets it as a plain line when
// nothing else has been printed for a while.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(const proto::Run& run);

  void Show(const Scheduler& scheduler, absl::Time now);
  void OnUpdate(const proto::Update& update);
  void OnEvaluation(const proto::Evaluation& evaluation);
  void OnRewind(int64_t updates_to_redo);

  // The roles that the job is waiting for a worker to take, or "".
  void SetMissingRoles(const std::string& roles, const std::string& run_folder);

  // Each distinct warning is printed once, up to a limit.
  void Warn(const std::string& text);

  void Print(std::string_view line);

  // Removes the live line.
  void Clear();

 private:
  std::string Activity(const Scheduler& scheduler) const;

  const proto::Run& run_;
  const bool terminal_;
  const absl::Time start_;
  absl::Time last_shown_;
  std::string missing_roles_;
  absl::flat_hash_set<std::string> warnings_;
};

}  // namespace baton
