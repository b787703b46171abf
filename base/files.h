// Whole-file reads, durable writes and scratch folders.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

namespace fs = std::filesystem;

inline constexpr uint64_t kMaxFileBytes = uint64_t{4} << 30;

// Reads a file or a pipe to its end. OutOfRange if it holds more than `max_bytes`.
absl::StatusOr<std::string> ReadAll(int fd, uint64_t max_bytes = kMaxFileBytes);
absl::StatusOr<std::string> ReadFile(const fs::path& path, uint64_t max_bytes = kMaxFileBytes);

// Turns text as people save it into UTF-8 with "\n" line ends: UTF-8, or UTF-16 or UTF-32 with a byte-order mark, and
// LF, CRLF or CR. InvalidArgument, naming the line, for anything else.
absl::StatusOr<std::string> DecodeText(std::string bytes);

// ReadFile and DecodeText for a file that a user named. Every failure is InvalidArgument and names the file.
absl::StatusOr<std::string> ReadUserText(const fs::path& path, uint64_t max_bytes = kMaxFileBytes);

// A path as a user wrote it, made absolute: relative to `folder`, or to the home folder if it starts with "~/".
fs::path ResolveUserPath(std::string_view path, const fs::path& folder);

// Retries short and interrupted writes.
absl::Status WriteAll(int fd, std::string_view bytes);

// After a crash the file holds its old content or the new one, and after success the new one. Creates parent folders.
absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes);

// fsync of a file, or of a folder's entries.
absl::Status SyncPath(const fs::path& path);

absl::Status CreateFolders(const fs::path& path);

// A new folder under $TMPDIR, removed with its content on destruction.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace baton
