// TensorBoard's event files: a view of the ledger, with a file each for the warm start, RL and the evaluations.
#pragma once

#include <filesystem>
#include <utility>

#include "absl/status/status.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "storage/ledger.h"

namespace baton {

// A file's bytes follow from the ledger alone, so every step is in it once and in order, however the job was
// interrupted, and a reader that was waiting at a torn record goes on. Does nothing if the job turns the files off.
// After an error nothing more is written, which would leave a gap, until the next CatchUp.
class TensorBoardLog {
 public:
  TensorBoardLog(RunFolder folder, const proto::Run& run) : folder_(std::move(folder)), run_(run) {}

  // Brings the files level with the ledger. It comes before the other calls.
  absl::Status CatchUp(const Ledger& ledger);

  absl::Status OnUpdate(const proto::Update& update);
  absl::Status OnEvaluation(const proto::Evaluation& evaluation);

 private:
  std::filesystem::path PathOf(const char* series) const;
  absl::Status Checked(absl::Status status);

  RunFolder folder_;
  const proto::Run& run_;
  bool is_level_ = false;
};

}  // namespace baton
