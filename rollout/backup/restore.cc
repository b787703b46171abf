#include "rollout/backup/restore.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <set>
#include <vector>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "rollout/backup/format.h"
#include "rollout/backup/pieces.h"
#include "storage/ledger.h"

namespace baton::backup {
namespace {

constexpr int kDownloadsAtOnce = 8;

// A lost run goes on giving out numbers after its last backup, and so may each earlier restoration of that backup. Each
// began at the clock's milliseconds or below, and counts far more slowly, so the clock is past them.
uint64_t NumberNeverGiven(uint64_t last_known) {
  constexpr uint64_t kLeastJump = 1'000'000;  // In case this clock is behind the last restorer's.
  return std::max<uint64_t>(last_known + kLeastJump, absl::ToUnixMillis(absl::Now()));
}

absl::Status FetchFiles(ObjectStore& store, const std::string& name, const std::vector<proto::BackupFile>& files,
                        const RunFolder& folder) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < files.size(); i = next++) {
      absl::Status fetched = FetchFile(store, name, files[i], folder.root / files[i].path());
      if (fetched.ok()) continue;
      next = files.size();
      return WithContext(fetched, files[i].path());
    }
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> workers(kDownloadsAtOnce);
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  absl::Status status;
  for (auto& worker : workers) status.Update(worker.get());
  RETURN_IF_ERROR(status);
  std::set<fs::path> parents;
  for (const proto::BackupFile& file : files) {
    for (fs::path up = fs::path(file.path()).parent_path(); !up.empty(); up = up.parent_path()) parents.insert(up);
  }
  for (const fs::path& parent : parents) RETURN_IF_ERROR(SyncPath(folder.root / parent));
  return absl::OkStatus();
}

// Returns the blobs that the ledger names.
absl::StatusOr<absl::flat_hash_set<std::string>> AdoptLedger(const RunFolder& folder, const std::string& incident) {
  constexpr int kMostIncidents = 20;
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToWrite(folder.ledger()));
  ASSIGN_OR_RETURN(proto::Progress progress, ledger->ReadProgress());
  progress.set_epoch(NumberNeverGiven(progress.epoch()));
  progress.set_weight_version(NumberNeverGiven(progress.weight_version()));
  if (progress.state() != proto::Progress::FINISHED) {
    if (progress.incidents_size() >= kMostIncidents) progress.mutable_incidents()->DeleteSubrange(0, 1);
    progress.add_incidents(incident);
  }
  ledger->Put(progress);
  RETURN_IF_ERROR(ledger->Commit());
  return ledger->ReadBlobIds(progress.first_snapshot());
}

// The ledger comes first, since a job that still runs replaces its pieces soonest.
absl::Status FetchRun(ObjectStore& store, const std::string& name, const proto::BackupHead& head,
                      const RunFolder& folder) {
  std::vector<proto::BackupFile> ledger_files;
  std::vector<proto::BackupFile> others;
  std::set<fs::path> listed;
  for (const proto::BackupFile& file : head.files()) {
    const fs::path path = file.path();
    if (!StaysInside(path)) return absl::DataLossError(absl::StrCat(file.path(), " is outside a run's folder"));
    listed.insert(path);
    if (!file.absent()) (path.parent_path() == RunFolder().ledger() ? ledger_files : others).push_back(file);
  }
  RETURN_IF_ERROR(FetchFiles(store, name, ledger_files, folder));
  ASSIGN_OR_RETURN(const auto blobs,
                   AdoptLedger(folder, absl::StrCat("restored from a backup of ", TimeText(head.unix_millis()),
                                                    ", so any later work is done again")));
  for (const std::string& id : blobs) {
    if (!StaysInside(BlobPath(id))) return absl::DataLossError(absl::StrCat(id, " is not a blob's id"));
    if (listed.contains(BlobPath(id))) continue;
    proto::BackupFile& file = others.emplace_back();
    file.set_path(BlobPath(id));
    file.add_pieces()->set_sha256(id);
  }
  return FetchFiles(store, name, others, folder);
}

absl::Status MoveIntoPlace(const RunFolder& staged, const proto::BackupHead& head, const RunFolder& folder) {
  proto::BackupState state;
  state.set_run(head.run());
  state.set_generation(head.generation());
  RETURN_IF_ERROR(WriteState(folder, state));
  for (const auto part : {&RunFolder::blobs, &RunFolder::checkpoints, &RunFolder::ledger}) {
    std::error_code error;
    if (!fs::exists((staged.*part)(), error)) continue;
    fs::rename((staged.*part)(), (folder.*part)(), error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot create " + (folder.*part)().string());
    RETURN_IF_ERROR(SyncPath(folder.root));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ChooseBackup(ObjectStore& store) {
  ASSIGN_OR_RETURN(const std::vector<ListedObject> objects, store.List(kHeadsFolder));
  std::map<std::string, proto::BackupHead> heads;
  for (const ListedObject& object : objects) {
    if (object.name.starts_with('.')) continue;  // A folder's file that is still being written.
    absl::StatusOr<proto::BackupHead> head = ReadHead(store, object.name);
    if (!head.ok() && objects.size() > 1) {
      return absl::Status(head.status().code(), absl::StrCat(head.status().message(), "; --name chooses another"));
    }
    ASSIGN_OR_RETURN(heads[object.name], std::move(head));
    heads[object.name].clear_files();
  }
  if (heads.empty()) return BadInput("there is no backup");
  std::vector<std::string> candidates;
  std::string list;
  for (const auto& [name, head] : heads) {
    // One that was still written after its successor is the work of another live folder.
    const bool is_continued = std::ranges::any_of(heads, [&](const auto& other) {
      return other.second.run() == head.run() && other.second.generation() > head.generation() &&
             other.second.unix_millis() >= head.unix_millis();
    });
    if (!is_continued) candidates.push_back(name);
    absl::StrAppend(&list, "\n  ", name, "  ", TimeText(head.unix_millis()), "  step ", head.step(), "  ",
                    head.folder());
  }
  if (candidates.size() == 1) return candidates.front();
  return BadInput("there are several backups; choose one with --name:", list);
}

absl::StatusOr<proto::BackupHead> Restore(ObjectStore& store, const std::string& name, const RunFolder& folder) {
  constexpr int kAttempts = 5;
  // A new run may have this folder already, so a restoration that is killed can begin again.
  const RunFolder staged{folder.ledger().string() + ".partial"};
  absl::StatusOr<proto::BackupHead> head = StaysInside(name) ? ReadHead(store, name) : absl::NotFoundError("");
  if (absl::IsNotFound(head.status())) return BadInput("there is no backup named \"", name, "\"");
  for (int attempt = 1; head.ok(); ++attempt) {
    std::error_code ignored;
    fs::remove_all(staged.root, ignored);
    absl::Status status = FetchRun(store, name, *head, staged);
    if (status.ok()) status = MoveIntoPlace(staged, *head, folder);
    fs::remove_all(staged.root, ignored);
    if (status.ok()) break;
    if (!absl::IsNotFound(status)) return status;
    // A writer deletes a piece only after it has replaced the head that named it.
    const int64_t fetched_time = head->unix_millis();
    head = ReadHead(store, name);
    if (head.ok() && head->unix_millis() == fetched_time) {
      return absl::DataLossError(absl::StrCat("the backup lacks a piece of ", status.message()));
    }
    if (attempt == kAttempts) return absl::UnavailableError("its job still runs, and replaces it too fast to be read");
  }
  return head;
}

}  // namespace baton::backup
