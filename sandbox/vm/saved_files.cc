#include "sandbox/vm/saved_files.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/status.h"
#include "sandbox/image/draft.h"

namespace baton::vm {
namespace {

constexpr int64_t kPieceBytes = 16 << 20;

absl::Status AddPiece(int64_t offset, std::string_view bytes, const BlobStore& blobs, SavedFile& file) {
  constexpr int kFastest = 1;
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size = ZSTD_compress(frame.data(), frame.size(), bytes.data(), bytes.size(), kFastest);
  if (ZSTD_isError(size) != 0) return absl::InternalError(ZSTD_getErrorName(size));
  SavedFile::Piece& piece = *file.add_pieces();
  piece.set_offset(offset);
  ASSIGN_OR_RETURN(*piece.mutable_blob(), blobs.Put(std::string_view(frame).substr(0, size)));
  return absl::OkStatus();
}

// Calls `use` on stretches of at most `step` bytes that cover all of the file's data. Returns the file's size.
absl::StatusOr<int64_t> ForEachStretch(int fd, int64_t step,
                                       absl::FunctionRef<absl::Status(int64_t, std::string_view)> use) {
  struct stat info{};
  if (::fstat(fd, &info) != 0) return ErrnoError("cannot read a machine's file");
  std::string bytes;
  int64_t offset = 0;
  while ((offset = ::lseek(fd, offset, SEEK_DATA)) >= 0 && offset < info.st_size) {
    bytes.resize(std::min(step, info.st_size - offset));
    RETURN_IF_ERROR(image::ReadAt(fd, offset, bytes));
    RETURN_IF_ERROR(use(offset, bytes));
    offset += std::ssize(bytes);
  }
  if (offset < 0 && errno != ENXIO) return ErrnoError("cannot read a machine's file");
  return info.st_size;
}

absl::Status WriteLeavingHoles(int fd, int64_t offset, std::string_view bytes) {
  constexpr size_t kStepBytes = 64 << 10;
  for (size_t at = 0; at < bytes.size(); at += kStepBytes) {
    RETURN_IF_ERROR(image::WriteSparselyAt(fd, offset + static_cast<int64_t>(at), bytes.substr(at, kStepBytes)));
  }
  return absl::OkStatus();
}

absl::Status Resize(int fd, int64_t bytes) {
  return ::ftruncate(fd, bytes) == 0 ? absl::OkStatus() : ErrnoError("cannot write a machine's file");
}

absl::Status DamagedMachine() { return absl::DataLossError("a saved machine is damaged"); }

}  // namespace

absl::StatusOr<proto::SavedMachine> ParseSavedMachine(std::string_view bytes) {
  proto::SavedMachine machine;
  if (!machine.ParseFromString(bytes) || machine.version() == 0) return absl::DataLossError("it is no saved machine");
  if (machine.version() <= kSavedMachineVersion) return machine;
  return absl::FailedPreconditionError(absl::StrCat("the saved machine has version ", machine.version(),
                                                    ", and this Baton reads ", kSavedMachineVersion));
}

absl::Status StreamSaver::Append(std::string_view bytes) {
  if (std::ssize(pending_) + std::ssize(bytes) > kPieceBytes) RETURN_IF_ERROR(Flush());
  pending_ += bytes;
  return absl::OkStatus();
}

absl::Status StreamSaver::Flush() {
  RETURN_IF_ERROR(AddPiece(file_.bytes(), pending_, blobs_, file_));
  file_.set_bytes(file_.bytes() + std::ssize(pending_));
  pending_.clear();
  return absl::OkStatus();
}

absl::StatusOr<SavedFile> StreamSaver::Finish() {
  RETURN_IF_ERROR(Flush());
  return file_;
}

absl::StatusOr<SavedFile> SaveFile(int fd, const BlobStore& blobs) {
  SavedFile file;
  ASSIGN_OR_RETURN(const int64_t size, ForEachStretch(fd, kPieceBytes, [&](int64_t offset, std::string_view bytes) {
                     return AddPiece(offset, bytes, blobs, file);
                   }));
  file.set_bytes(size);
  return file;
}

absl::Status ForEachPiece(const SavedFile& file, const BlobStore& blobs, int64_t max_bytes,
                          absl::FunctionRef<absl::Status(int64_t offset, std::string_view bytes)> use) {
  if (file.bytes() < 0 || file.bytes() > max_bytes) return DamagedMachine();
  std::vector<char> buffer(std::min(kPieceBytes, file.bytes()));
  int64_t end = 0;
  for (const SavedFile::Piece& piece : file.pieces()) {
    const absl::StatusOr<std::string> frame = blobs.Get(piece.blob(), 2 * kPieceBytes);
    if (!frame.ok()) return absl::DataLossError(WithContext(frame.status(), "a saved machine").message());
    const size_t size = ZSTD_decompress(buffer.data(), buffer.size(), frame->data(), frame->size());
    if (ZSTD_isError(size) != 0 || piece.offset() < end || piece.offset() > file.bytes() - static_cast<int64_t>(size)) {
      return DamagedMachine();
    }
    RETURN_IF_ERROR(use(piece.offset(), {buffer.data(), size}));
    end = piece.offset() + static_cast<int64_t>(size);
  }
  return absl::OkStatus();
}

absl::Status LoadFile(const SavedFile& file, const BlobStore& blobs, int64_t max_bytes, int fd) {
  RETURN_IF_ERROR(ForEachPiece(file, blobs, max_bytes, [fd](int64_t offset, std::string_view bytes) {
    return WriteLeavingHoles(fd, offset, bytes);
  }));
  return Resize(fd, file.bytes());
}

absl::Status CopyBlobs(const proto::SavedMachine& machine, const BlobStore& from, const BlobStore& to) {
  std::vector<const SavedFile*> files = {&machine.memory(), &machine.names()};
  for (const SavedFile& disk : machine.disks()) files.push_back(&disk);
  for (const SavedFile* file : files) {
    for (const SavedFile::Piece& piece : file->pieces()) {
      ASSIGN_OR_RETURN(const std::string frame, from.Get(piece.blob()));
      RETURN_IF_ERROR(to.Put(frame).status());
    }
  }
  return absl::OkStatus();
}

absl::Status CopySparseFile(int from, int to) {
  constexpr int64_t kStepBytes = 256 << 10;
  ASSIGN_OR_RETURN(const int64_t size, ForEachStretch(from, kStepBytes, [to](int64_t offset, std::string_view bytes) {
                     return WriteLeavingHoles(to, offset, bytes);
                   }));
  return Resize(to, size);
}

}  // namespace baton::vm
