// Holding a running job's ledger, checkpoints and blobs still for as long as it takes to read them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"
#include "storage/ledger.h"

namespace baton::backup {

// Each capture looks only at the rollouts that can have changed since the last, so if one is not put to use, the next
// needs a new Capturer.
class Capturer {
 public:
  struct Capture {
    int64_t step = 0;
    std::vector<std::filesystem::path> files;  // The ledger's and its checkpoints', relative to `copy`.
    std::set<std::string> new_blobs;           // Those that are not stored yet. They are in `copy` too,
    std::set<std::string> absent_blobs;        // but for those among these, which the run has lost.
  };

  // `copy` is a scratch folder on the same file system. The caller removes it after each capture.
  Capturer(RunFolder run, RunFolder copy) : run_(std::move(run)), copy_(std::move(copy)) {}

  absl::StatusOr<Capture> Take(absl::FunctionRef<bool(const std::string& blob)> is_stored);

  // Whether the last capture's ledger names it.
  bool Names(const std::string& blob) const { return blobs_.contains(blob); }

 private:
  absl::Status PinCheckpoint(const std::string& name) const;
  // These return whether the ledger's snapshot can be used, or must be taken again.
  absl::StatusOr<bool> PinCheckpoints(const proto::Run& run, const proto::Progress& progress);
  absl::StatusOr<bool> PinBlobs(const Ledger& ledger, const proto::Progress& progress,
                                absl::FunctionRef<bool(const std::string&)> is_stored, Capture& capture);
  absl::Status ListFiles(Capture& capture) const;

  const RunFolder run_;
  const RunFolder copy_;
  std::set<std::string> checkpoints_;
  absl::flat_hash_set<std::string> blobs_;
  std::optional<uint64_t> first_snapshot_;  // That `blobs_` begins at.
  uint64_t first_open_ = 0;                 // No earlier rollout can name another blob.
};

}  // namespace baton::backup
