// A run as a whole, for `run`, `eval`, `resume` and `status`.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "storage/ledger.h"

namespace baton {

struct RunSummary {
  RunFolder folder;
  proto::Run run;
  proto::Progress progress;
  std::vector<proto::Evaluation> evaluations;
  bool live = false;  // Whether its launcher is running.

  // "running", "preempted", "interrupted", "finished" or "failed".
  std::string state() const;
  int64_t step() const;
};

absl::StatusOr<RunSummary> Summarize(const RunFolder& folder, const Ledger& ledger, bool live);

// The state, the step and the held-out curve.
Json StatusJson(const RunSummary& summary);

// StatusJson and, for an evaluation, each task's result.
absl::StatusOr<Json> ResultJson(const RunSummary& summary, const Ledger& ledger);

}  // namespace baton
