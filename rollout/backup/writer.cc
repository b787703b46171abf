#include "rollout/backup/writer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/exceptions.h"
#include "base/fault_point.h"
#include "base/files.h"
#include "base/host_name.h"
#include "base/status.h"
#include "rollout/backup/format.h"

namespace baton::backup {
namespace {

std::string RandomHex() { return absl::StrFormat("%08x", std::random_device()()); }

// It survives a rename of the folder, and not a copy.
std::string FolderIdentity(const RunFolder& folder) {
  struct statx ledger{};
  ::statx(AT_FDCWD, folder.ledger().c_str(), 0, STATX_INO | STATX_BTIME, &ledger);
  return absl::StrCat(ledger.stx_ino, ":", ledger.stx_btime.tv_sec, ":", ledger.stx_btime.tv_nsec);
}

std::string NewName(const RunFolder& folder) {
  constexpr size_t kLongestStem = 40;
  std::string stem = fs::canonical(folder.root).filename().string().substr(0, kLongestStem);
  std::ranges::replace_if(stem, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::StrCat(stem, "-", RandomHex());
}

bool IsBlobPath(const fs::path& path) { return path == BlobPath(path.filename()); }

}  // namespace

Writer::Writer(RunFolder folder, std::string location, std::function<void()> on_progress)
    : folder_(std::move(folder)), location_(std::move(location)), on_progress_(std::move(on_progress)) {}

absl::Status Writer::Round() {
  std::error_code ignored;
  fs::remove_all(scratch().root, ignored);
  absl::Status status = CatchExceptions("the backup", [this] { return TryRound(); });
  if (!status.ok()) session_.reset();
  fs::remove_all(scratch().root, ignored);
  if (!state_ || state_->error() == status.message()) return status;
  state_->set_error(status.message());
  const absl::Status noted = WriteState(folder_, *state_);
  return status.ok() ? noted : status;
}

// The name is durable before anything is stored under it, so that no piece is left without an owner.
absl::Status Writer::LoadState() {
  const absl::StatusOr<proto::BackupState> found = ReadState(folder_);
  if (!absl::IsNotFound(found.status()) && !absl::IsDataLoss(found.status())) RETURN_IF_ERROR(found.status());
  proto::BackupState state = found.value_or(proto::BackupState());
  if (state.run().empty()) state.set_run(RandomHex() + RandomHex());
  if (const std::string identity = FolderIdentity(folder_); state.folder_identity() != identity) {
    state.set_folder_identity(identity);
    state.set_generation(state.generation() + 1);
    state.set_name(NewName(folder_));
    state.clear_unix_millis();
  }
  if (state.location() != location_) state.clear_unix_millis();
  state.set_location(location_);
  RETURN_IF_ERROR(WriteState(folder_, state));
  state_ = std::move(state);
  return absl::OkStatus();
}

absl::Status Writer::OpenSession() {
  if (fs::path(location_).is_absolute()) {
    const fs::path inner = (fs::weakly_canonical(location_) / "x").lexically_relative(fs::canonical(folder_.root));
    if (StaysInside(inner)) return BadInput("it is inside the run's folder, and would be lost with it");
  }
  Session& session = session_.emplace();
  session.capturer.emplace(folder_, scratch());
  ASSIGN_OR_RETURN(session.store, ObjectStore::Open(location_));
  ASSIGN_OR_RETURN(session.pieces, PieceWriter::Open(*session.store, state_->name(), on_progress_));
  const absl::StatusOr<proto::BackupHead> head = ReadHead(*session.store, state_->name());
  if (absl::IsNotFound(head.status()) || absl::IsDataLoss(head.status())) {
    state_->clear_unix_millis();
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(head.status());
  for (const proto::BackupFile& file : head->files()) {
    if (session.pieces->HasAllOf(file)) session.files[file.path()] = file;
  }
  return absl::OkStatus();
}

absl::Status Writer::TryRound() {
  if (!state_) RETURN_IF_ERROR(LoadState());
  if (session_) {
    // Someone may have emptied the store, and a head that named their missing pieces would be worthless.
    const absl::StatusOr<std::string> seal = session_->store->Get(HeadKey(state_->name()), 0, kSealBytes);
    if (!absl::IsNotFound(seal.status())) RETURN_IF_ERROR(seal.status());
    if (!seal.ok() || *seal != session_->seal) session_.reset();
  }
  const int64_t now = absl::ToUnixMillis(absl::Now());
  const uint64_t mark = Ledger::ReadCommitMark(folder_.ledger()).value_or(0);
  if (session_ && mark == state_->commit_mark()) return absl::OkStatus();
  if (!session_) RETURN_IF_ERROR(OpenSession());

  const auto is_stored = [this](const std::string& id) {
    const auto file = session_->files.find(BlobPath(id));
    return session_->pieces->Has(id) || (file != session_->files.end() && !file->second.absent());
  };
  ASSIGN_OR_RETURN(const Capturer::Capture capture, session_->capturer->Take(is_stored));
  RETURN_IF_ERROR(StoreFiles(capture));
  FaultPoint("before-backup-head");
  RETURN_IF_ERROR(StoreHead(capture.step, now));
  FaultPoint("after-backup-head");
  state_->set_unix_millis(now);
  state_->set_commit_mark(mark);
  RETURN_IF_ERROR(WriteState(folder_, *state_));
  return CollectPieces();
}

absl::Status Writer::StoreFiles(const Capturer::Capture& capture) {
  std::map<std::string, proto::BackupFile> files;
  for (const auto& [path, file] : session_->files) {
    const std::string name = fs::path(path).filename();
    if (IsBlobPath(path) && session_->capturer->Names(name) && !session_->pieces->Has(name)) files[path] = file;
  }
  for (const fs::path& path : capture.files) {
    ASSIGN_OR_RETURN(files[path], session_->pieces->Add(scratch().root / path, session_->files[path]));
  }
  for (const std::string& id : capture.new_blobs) {
    proto::BackupFile& file = files[BlobPath(id)];
    file.set_absent(capture.absent_blobs.contains(id));
    if (file.absent()) continue;
    ASSIGN_OR_RETURN(file, session_->pieces->Add(scratch().root / BlobPath(id), {}));
    if (session_->pieces->Has(id)) files.erase(BlobPath(id));
  }
  for (auto& [path, file] : files) file.set_path(path);
  session_->files = std::move(files);
  return session_->pieces->Finish();
}

absl::Status Writer::StoreHead(int64_t step, int64_t unix_millis) {
  proto::BackupHead head;
  head.set_run(state_->run());
  head.set_generation(state_->generation());
  head.set_folder(absl::StrCat(HostName(), ":", fs::absolute(folder_.root).string()));
  head.set_unix_millis(unix_millis);
  head.set_step(step);
  for (const auto& [path, file] : session_->files) *head.add_files() = file;
  const std::string sealed = Seal(head);
  session_->seal = sealed.substr(0, kSealBytes);
  return session_->store->Put(HeadKey(state_->name()), sealed);
}

absl::Status Writer::CollectPieces() {
  absl::flat_hash_set<std::string_view> listed;
  for (const auto& [path, file] : session_->files) {
    for (const proto::BackupFile::Piece& piece : file.pieces()) listed.insert(piece.sha256());
  }
  return session_->pieces->DeleteUnless(
      [&](const std::string& sha256) { return listed.contains(sha256) || session_->capturer->Names(sha256); });
}

}  // namespace baton::backup
