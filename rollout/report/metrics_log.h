// metrics.jsonl and warm_start.jsonl: views of the ledger, a line for each update.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "storage/ledger.h"

namespace baton {

// A step's line includes the evaluation that follows it, if there is one, and so waits for it.
class MetricsLog {
 public:
  MetricsLog(RunFolder folder, const proto::Run& run) : folder_(std::move(folder)), run_(run) {}

  // Brings the files level with the ledger, so that a crash leaves no line missing, torn or doubled. Only their ends
  // are read.
  absl::Status CatchUp(const Ledger& ledger, bool evaluation_follows);

  absl::Status Sync() const;

  absl::Status OnUpdate(const proto::Update& update, bool evaluation_follows);
  absl::Status OnEvaluation(const proto::Evaluation& evaluation);

 private:
  std::string Line(const proto::Update& update, const proto::Evaluation* evaluation) const;

  RunFolder folder_;
  const proto::Run& run_;
  std::optional<proto::Update> waiting_;
};

}  // namespace baton
