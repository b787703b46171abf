// The guest's file operations. They run inside the sandbox's root, so no link can lead out of it.
#pragma once

#include <fcntl.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/unique_fd.h"
#include "sandbox/guest/protocol.h"

namespace baton::guest {

// "`operation`: " and the text of errno.
std::string DescribeErrno(const std::string& operation);

// False, with errno set, unless every byte was written.
bool WriteBytes(int fd, std::string_view bytes);

// At most `limit` bytes from the start of a seekable file.
std::string ReadStart(int fd, size_t limit);

// The first kMaxReadFileBytes of a regular file; empty for anything else.
std::optional<std::string> ReadSmallFile(const std::string& path);

// A file that does not know its size, as in /proc. Empty on failure.
std::string ReadKernelText(const std::string& path, int folder = AT_FDCWD);

// As readlinkat. Empty on failure.
std::string ReadLink(int folder, const std::string& path);

class FileChanger {
 public:
  // Does nothing between a failure and TakeError.
  void Apply(const ChangeFile& change);

  // The first failure since the last call, or "".
  std::string TakeError() { return std::exchange(error_, {}); }

 private:
  bool Try(const ChangeFile& change);
  bool WriteFile(const ChangeFile& change);

  UniqueFd unfinished_;
  std::string error_;
};

}  // namespace baton::guest
