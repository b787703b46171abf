#include "rollout/backup/pieces.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "rollout/backup/format.h"

namespace baton::backup {
namespace {

constexpr size_t kUploadsAtOnce = 4;

absl::StatusOr<std::string> ReadRange(const UniqueFd& fd, int64_t offset, int64_t size, const fs::path& file) {
  std::string bytes(size, '\0');
  for (int64_t done = 0; done < size;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::pread(fd.get(), &bytes[done], size - done, offset + done));
    if (count < 0) return ErrnoError("cannot read " + file.string());
    if (count == 0) return absl::UnavailableError(file.string() + " shrank while it was read");
    done += count;
  }
  return bytes;
}

int64_t SizeOf(const proto::BackupFile& file) {
  int64_t size = 0;
  for (const proto::BackupFile::Piece& piece : file.pieces()) size += piece.bytes();
  return size;
}

// The pieces of `earlier` that still begin the file. A short one is given up once as much has been appended after it,
// so that a log has few pieces, and each of its bytes is sent only a few times.
absl::StatusOr<proto::BackupFile> ReusablePrefix(const UniqueFd& fd, int64_t size, const proto::BackupFile& earlier,
                                                 const fs::path& file) {
  proto::BackupFile prefix;
  int64_t offset = 0;
  for (const proto::BackupFile::Piece& piece : earlier.pieces()) {
    const int64_t after = size - offset - piece.bytes();
    if (after < 0 || (piece.bytes() < kPieceBytes && after >= piece.bytes())) break;
    ASSIGN_OR_RETURN(const std::string bytes, ReadRange(fd, offset, piece.bytes(), file));
    if (Sha256Hex(bytes) != piece.sha256()) break;
    *prefix.add_pieces() = piece;
    offset += piece.bytes();
  }
  return prefix;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PieceWriter>> PieceWriter::Open(ObjectStore& store, const std::string& backup,
                                                               std::function<void()> on_progress) {
  std::unique_ptr<PieceWriter> writer(new PieceWriter(store, PiecesFolder(backup), std::move(on_progress)));
  ASSIGN_OR_RETURN(std::vector<ListedObject> objects, store.List(writer->folder_));
  for (ListedObject& object : objects) writer->stored_.insert(std::move(object.name));
  return writer;
}

bool PieceWriter::HasAllOf(const proto::BackupFile& file) const {
  return std::ranges::all_of(file.pieces(), [this](const auto& piece) { return Has(piece.sha256()); });
}

absl::StatusOr<proto::BackupFile> PieceWriter::Add(const fs::path& file, const proto::BackupFile& earlier) {
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info{};
  if (!fd.valid() || ::fstat(fd.get(), &info) != 0) return ErrnoError("cannot open " + file.string());
  const int64_t modified = absl::ToUnixNanos(absl::TimeFromTimespec(info.st_mtim));
  if (modified == earlier.modified_unix_nanos() && info.st_size == SizeOf(earlier)) return earlier;

  ASSIGN_OR_RETURN(proto::BackupFile described, ReusablePrefix(fd, info.st_size, earlier, file));
  described.set_modified_unix_nanos(modified);
  for (int64_t offset = SizeOf(described); offset < info.st_size; offset += kPieceBytes) {
    RETURN_IF_ERROR(AwaitUploads(kUploadsAtOnce - 1));
    ASSIGN_OR_RETURN(std::string bytes, ReadRange(fd, offset, std::min(kPieceBytes, info.st_size - offset), file));
    proto::BackupFile::Piece& piece = *described.add_pieces();
    piece.set_sha256(Sha256Hex(bytes));
    piece.set_bytes(std::ssize(bytes));
    on_progress_();
    if (!stored_.insert(piece.sha256()).second) continue;
    uploads_.push_back(std::async(std::launch::async, [this, key = folder_ + "/" + piece.sha256(),
                                                       bytes = std::move(bytes)] { return store_.Put(key, bytes); }));
  }
  return described;
}

absl::Status PieceWriter::AwaitUploads(size_t most_left) {
  for (; uploads_.size() > most_left; uploads_.pop_front()) RETURN_IF_ERROR(uploads_.front().get());
  return absl::OkStatus();
}

absl::Status PieceWriter::DeleteUnless(absl::FunctionRef<bool(const std::string&)> is_needed) {
  absl::Status status;
  absl::erase_if(stored_, [&](const std::string& sha256) {
    if (!status.ok() || is_needed(sha256)) return false;
    on_progress_();
    status = store_.Delete(folder_ + "/" + sha256);
    return status.ok();
  });
  return status;
}

absl::StatusOr<proto::BackupHead> ReadHead(ObjectStore& store, const std::string& backup) {
  ASSIGN_OR_RETURN(const std::string bytes, store.Get(HeadKey(backup), 0, INT32_MAX));
  proto::BackupHead head;
  RETURN_IF_ERROR(Unseal(bytes, HeadKey(backup), head));
  return head;
}

absl::Status FetchFile(ObjectStore& store, const std::string& backup, const proto::BackupFile& file,
                       const fs::path& target) {
  RETURN_IF_ERROR(CreateFolders(target.parent_path()));
  const UniqueFd fd(::open(target.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (!fd.valid()) return ErrnoError("cannot create " + target.string());
  for (const proto::BackupFile::Piece& piece : file.pieces()) {
    const std::string key = PiecesFolder(backup) + "/" + piece.sha256();
    if (!StaysInside(key)) return absl::DataLossError(key + " is not a piece's name");
    ASSIGN_OR_RETURN(const std::string bytes, store.Get(key, 0, kPieceBytes + 1));
    if (Sha256Hex(bytes) != piece.sha256()) return absl::DataLossError(key + " does not match its checksum");
    RETURN_IF_ERROR(WithContext(WriteAll(fd.get(), bytes), target.string()));
  }
  return ::fsync(fd.get()) == 0 ? absl::OkStatus() : ErrnoError("cannot sync " + target.string());
}

}  // namespace baton::backup
