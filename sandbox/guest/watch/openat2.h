// The system call openat2, which the pinned kernel headers predate.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <string>

#include "base/unique_fd.h"

namespace baton::guest {

inline constexpr int kOpenat2Call = 437;
inline constexpr uint64_t kResolveNoSymlinks = 0x04;
inline constexpr uint64_t kResolveInRoot = 0x10;
inline constexpr uint64_t kResolveCached = 0x20;

struct OpenHow {
  uint64_t flags = 0;
  uint64_t mode = 0;
  uint64_t resolve = 0;
};

// 0 if `path` leads to a folder under the rules of `resolve`, or else the errno.
inline int TryFolder(const std::string& path, uint64_t resolve) {
  const OpenHow how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = resolve};
  const UniqueFd folder(static_cast<int>(::syscall(kOpenat2Call, AT_FDCWD, path.c_str(), &how, sizeof how)));
  return folder.valid() ? 0 : errno;
}

}  // namespace baton::guest
