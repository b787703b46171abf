#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unicode/ucnv.h>
#include <unicode/ucnv_cb.h>
#include <unicode/unistr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace baton {
namespace {

void WriteNul(const void* /*context*/, UConverterToUnicodeArgs* arguments, const char* /*bytes*/, int32_t /*size*/,
              UConverterCallbackReason reason, UErrorCode* error) {
  if (reason > UCNV_IRREGULAR) return;  // The converter is being reset or closed.
  *error = U_ZERO_ERROR;
  ucnv_cbToUWriteUChars(arguments, u"", 1, 0, error);
}

}  // namespace

absl::StatusOr<std::string> ReadAll(int fd, uint64_t max_bytes) {
  struct stat info{};
  ::fstat(fd, &info);
  std::string bytes;
  // A regular file's size refuses it at once; a pipe is refused when that much has arrived.
  for (auto size = static_cast<uint64_t>(info.st_size); size <= max_bytes; size = bytes.size()) {
    bytes.reserve(size);
    char chunk[1 << 16];
    const ssize_t count = TEMP_FAILURE_RETRY(::read(fd, chunk, sizeof chunk));
    if (count < 0) return ErrnoError("cannot read");
    if (count == 0) return bytes;
    bytes.append(chunk, count);
  }
  return absl::OutOfRangeError(absl::StrCat("larger than the limit of ", max_bytes, " bytes"));
}

absl::StatusOr<std::string> ReadFile(const fs::path& path, uint64_t max_bytes) {
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return ErrnoError("cannot open " + path.string());
  return WithContext(ReadAll(fd.get(), max_bytes), path.string());
}

absl::StatusOr<std::string> DecodeText(std::string bytes) {
  int32_t mark_size = 0;
  UErrorCode error = U_ZERO_ERROR;
  const char* encoding =
      ucnv_detectUnicodeSignature(bytes.data(), std::min<size_t>(bytes.size(), 4), &mark_size, &error);
  const std::string_view name = encoding == nullptr ? "" : encoding;
  if (name == "UTF-8") {
    bytes.erase(0, mark_size);
  } else if (name.starts_with("UTF-16") || name.starts_with("UTF-32")) {
    if (bytes.size() > INT32_MAX) return BadInput(name, " text is limited to 2 GiB; save it as UTF-8");
    const icu::LocalUConverterPointer converter(ucnv_open(encoding, &error));
    // Damage becomes a NUL, which is refused below with its line.
    ucnv_setToUCallBack(converter.getAlias(), WriteNul, nullptr, nullptr, nullptr, &error);
    const icu::UnicodeString wide(bytes.data() + mark_size, static_cast<int32_t>(bytes.size()) - mark_size,
                                  converter.getAlias(), error);
    if (U_FAILURE(error)) return BadInput("cannot read ", name, " text: ", u_errorName(error));
    bytes.clear();
    wide.toUTF8String(bytes);
  }
  if (bytes.find('\r') != std::string::npos) bytes = absl::StrReplaceAll(bytes, {{"\r\n", "\n"}, {"\r", "\n"}});
  const size_t text_size = std::min(ValidUtf8Prefix(bytes), bytes.find('\0'));
  if (text_size < bytes.size()) {
    const auto line = 1 + std::count(bytes.begin(), bytes.begin() + text_size, '\n');
    return BadInput("line ", line, " is not UTF-8 text; save the file as UTF-8");
  }
  return bytes;
}

absl::StatusOr<std::string> ReadUserText(const fs::path& path, uint64_t max_bytes) {
  absl::StatusOr<std::string> bytes = ReadFile(path, max_bytes);
  if (!bytes.ok()) return BadInput(bytes.status().message());
  return WithContext(DecodeText(*std::move(bytes)), path.string());
}

fs::path ResolveUserPath(std::string_view path, const fs::path& folder) {
  const char* home = std::getenv("HOME");
  if (path.starts_with("~/") && home != nullptr) return fs::path(home) / path.substr(2);
  return fs::absolute(folder / path);
}

absl::Status WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return ErrnoError("cannot write");
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  RETURN_IF_ERROR(CreateFolders(folder));
  std::string partial = folder / ".partial-XXXXXX";  // The name of `path` may leave no room for a suffix.
  const UniqueFd fd(::mkostemp(partial.data(), O_CLOEXEC));
  if (!fd.valid()) return ErrnoError("cannot create " + path.string());
  absl::Status status = WithContext(WriteAll(fd.get(), bytes), path.string());
  if (status.ok() &&
      (::fchmod(fd.get(), 0644) != 0 || ::fsync(fd.get()) != 0 || ::rename(partial.c_str(), path.c_str()) != 0)) {
    status = ErrnoError("cannot write " + path.string());
  }
  if (status.ok()) return SyncPath(folder);
  ::unlink(partial.c_str());
  return status;
}

absl::Status SyncPath(const fs::path& path) {
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid() || ::fsync(fd.get()) != 0) return ErrnoError("cannot sync " + path.string());
  return absl::OkStatus();
}

absl::Status CreateFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? absl::ErrnoToStatus(error.value(), "cannot create " + path.string()) : absl::OkStatus();
}

ScratchFolder::ScratchFolder() {
  std::string name = (fs::temp_directory_path() / "baton-XXXXXX").string();
  CHECK(::mkdtemp(name.data()) != nullptr) << ErrnoError("cannot create " + name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace baton
