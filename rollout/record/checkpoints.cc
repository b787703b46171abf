#include "rollout/record/checkpoints.h"

#include "base/files.h"
#include "base/status.h"

namespace baton {

std::vector<proto::Checkpoint> KeptCheckpoints(const proto::Run& run, const proto::Progress& progress) {
  std::vector<proto::Checkpoint> kept;
  if (run.has_branch()) kept.push_back(run.branch().checkpoint());
  kept.insert(kept.end(), progress.checkpoints().begin(), progress.checkpoints().end());
  return kept;
}

void KeepCheckpoint(const proto::Checkpoint& checkpoint, const proto::Job& job, proto::Progress& progress) {
  auto& kept = *progress.mutable_checkpoints();
  if (!kept.empty() && kept.rbegin()->updates() == checkpoint.updates()) kept.RemoveLast();
  *kept.Add() = checkpoint;
  const int limit = job.retention().checkpoints();
  if (limit > 0 && kept.size() > limit) kept.DeleteSubrange(0, kept.size() - limit);
}

// The link is relative, so that the run's folder can be moved. A copy made by following links has a folder there.
absl::Status LinkModel(const RunFolder& folder, const std::vector<proto::Checkpoint>& kept) {
  const fs::path link = folder.model().string() + ".partial";
  std::error_code error;
  fs::remove_all(link, error);
  if (kept.empty() || !fs::is_symlink(folder.model(), error)) fs::remove_all(folder.model(), error);
  if (!kept.empty()) {
    fs::create_directory_symlink(folder.checkpoints().filename() / kept.back().name(), link, error);
    if (!error) fs::rename(link, folder.model(), error);
  }
  return error ? absl::ErrnoToStatus(error.value(), "cannot update " + folder.model().string()) : absl::OkStatus();
}

}  // namespace baton
