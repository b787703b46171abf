#include "rollout/backup/capture.h"

#include "base/files.h"
#include "base/status.h"
#include "rollout/backup/format.h"
#include "rollout/job/job.h"
#include "rollout/record/checkpoints.h"
#include "storage/ledger_snapshot.h"

namespace baton::backup {
namespace {

// A folder that is gone, or goes meanwhile, is no error.
absl::Status ForEachFile(const fs::path& folder, absl::FunctionRef<absl::Status(const fs::path&)> visit) {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (std::error_code ignored; !entry->is_directory(ignored)) RETURN_IF_ERROR(visit(entry->path()));
  }
  if (!error || error == std::errc::no_such_file_or_directory) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(), "cannot list " + folder.string());
}

}  // namespace

// A job deletes a file only after the commit that gives it up. So if a snapshot names what was pinned before it, that
// was whole then, or else is lost for good.
absl::StatusOr<Capturer::Capture> Capturer::Take(absl::FunctionRef<bool(const std::string&)> is_stored) {
  constexpr int kAttempts = 20;
  for (const std::string& name : checkpoints_) RETURN_IF_ERROR(PinCheckpoint(name));
  Capture capture;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    RETURN_IF_ERROR(SnapshotLedger(run_.ledger(), copy_.ledger()));
    ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(copy_.ledger()));
    ASSIGN_OR_RETURN(const proto::Run run, ledger->ReadRun());
    ASSIGN_OR_RETURN(const proto::Progress progress, ledger->ReadProgress());
    ASSIGN_OR_RETURN(const bool has_checkpoints, PinCheckpoints(run, progress));
    ASSIGN_OR_RETURN(const bool has_blobs, PinBlobs(*ledger, progress, is_stored, capture));
    if (!has_checkpoints || !has_blobs) continue;
    capture.step = StepAt(run, progress.position().updates());
    RETURN_IF_ERROR(ListFiles(capture));
    return capture;
  }
  return absl::UnavailableError("checkpoints come faster than the ledger can be copied");
}

absl::Status Capturer::PinCheckpoint(const std::string& name) const {
  return ForEachFile(run_.checkpoints() / name, [&](const fs::path& file) {
    if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return absl::OkStatus();
    const absl::Status pinned = PinFile(file, copy_.root / file.lexically_relative(run_.root));
    return absl::IsNotFound(pinned) ? absl::OkStatus() : pinned;
  });
}

absl::StatusOr<bool> Capturer::PinCheckpoints(const proto::Run& run, const proto::Progress& progress) {
  std::set<std::string> named;
  bool were_pinned = true;
  for (const proto::Checkpoint& checkpoint : KeptCheckpoints(run, progress)) {
    const std::string& name = checkpoint.name();
    if (!StaysInside(name)) return BadInput("the checkpoint \"", name, "\" is outside ", run_.checkpoints().string());
    if (!named.insert(name).second || checkpoints_.contains(name)) continue;
    RETURN_IF_ERROR(PinCheckpoint(name));
    were_pinned = false;
  }
  checkpoints_ = std::move(named);
  return were_pinned;
}

// Blobs come too often to be pinned beforehand, but one that can be linked to is whole.
absl::StatusOr<bool> Capturer::PinBlobs(const Ledger& ledger, const proto::Progress& progress,
                                        absl::FunctionRef<bool(const std::string&)> is_stored, Capture& capture) {
  const bool starts_over = first_snapshot_ != progress.first_snapshot();
  first_snapshot_ = progress.first_snapshot();
  ASSIGN_OR_RETURN(const auto named, ledger.ReadBlobIds(starts_over ? *first_snapshot_ : first_open_));
  ASSIGN_OR_RETURN(const std::vector<uint64_t> open, ledger.ReadOpenRollouts());
  first_open_ = open.empty() ? progress.position().next_rollout() : open.front();
  if (starts_over) blobs_.clear();
  blobs_.insert(named.begin(), named.end());
  std::erase_if(capture.new_blobs, [this](const std::string& id) { return !Names(id); });
  bool none_has_vanished = true;
  for (const std::string& id : named) {
    if (is_stored(id)) continue;
    capture.new_blobs.insert(id);
    const absl::Status pinned = PinFile(run_.root / BlobPath(id), copy_.root / BlobPath(id));
    if (absl::IsNotFound(pinned)) {
      if (capture.absent_blobs.insert(id).second) none_has_vanished = false;
      continue;
    }
    RETURN_IF_ERROR(pinned);
    capture.absent_blobs.erase(id);
  }
  return none_has_vanished;
}

absl::Status Capturer::ListFiles(Capture& capture) const {
  const auto add = [&](const fs::path& file) {
    capture.files.push_back(file.lexically_relative(copy_.root));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ForEachFile(copy_.ledger(), add));
  for (const std::string& name : checkpoints_) RETURN_IF_ERROR(ForEachFile(copy_.checkpoints() / name, add));
  return absl::OkStatus();
}

}  // namespace baton::backup
