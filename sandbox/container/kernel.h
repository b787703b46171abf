// Interfaces of Linux 5.11 and later that the pinned C library predates. Each sets errno on failure.
#pragma once

#include <fcntl.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstring>
#include <string>

#include "base/unique_fd.h"

namespace baton::kernel {

inline bool IsAtLeast(const char* version) {
  utsname system{};
  return ::uname(&system) == 0 && ::strverscmp(system.release, version) >= 0;
}

// Makes `uid` and `gid` of a process's new user namespace, and no others, stand for our `host_id`.
inline bool MapIds(pid_t pid, uid_t uid, gid_t gid, int64_t host_id) {
  const auto write = [&](const char* name, uint32_t inside) {
    const UniqueFd fd(::open(("/proc/" + std::to_string(pid) + name).c_str(), O_WRONLY | O_CLOEXEC));
    const std::string line = std::to_string(inside) + " " + std::to_string(host_id) + " 1";
    return fd.valid() && ::write(fd.get(), line.data(), line.size()) > 0;
  };
  return write("/uid_map", uid) && write("/gid_map", gid);
}

// As fork, with clone's `flags`. The child starts in the cgroup v2 folder `cgroup`, unless that is -1.
inline pid_t Clone(uint64_t flags, int cgroup) {
  constexpr uint64_t kIntoCgroup = uint64_t{1} << 33;
  struct {
    uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls, set_tid, set_tid_size, cgroup;
  } arguments{.flags = flags, .exit_signal = SIGCHLD};
  if (cgroup >= 0) {
    arguments.flags |= kIntoCgroup;
    arguments.cgroup = cgroup;
  }
  return static_cast<pid_t>(::syscall(/*clone3*/ 435, &arguments, sizeof arguments));
}

inline int OpenProcess(pid_t pid) { return static_cast<int>(::syscall(/*pidfd_open*/ 434, pid, 0)); }

inline long KillProcess(int pidfd) { return ::syscall(/*pidfd_send_signal*/ 424, pidfd, SIGKILL, nullptr, 0); }

inline long PageOut(int pidfd, const iovec& range) {
  constexpr int kPageOut = 21;
  return ::syscall(/*process_madvise*/ 440, pidfd, &range, 1, kPageOut, 0);
}

inline long CloseFrom(int first) { return ::syscall(/*close_range*/ 436, first, ~0U, 0); }

// A bind mount of `path` that is not attached anywhere yet.
inline int CloneMount(const char* path) {
  constexpr int kClone = 1;
  return static_cast<int>(::syscall(/*open_tree*/ 428, AT_FDCWD, path, kClone | O_CLOEXEC));
}

inline long AttachMount(int mount, const char* path) {
  constexpr int kFromEmptyPath = 4;
  return ::syscall(/*move_mount*/ 429, mount, "", AT_FDCWD, path, kFromEmptyPath);
}

struct MountAttributes {
  uint64_t set, clear, propagation, user_namespace;
};

inline long SetMountAttributes(int mount, MountAttributes attributes) {
  return ::syscall(/*mount_setattr*/ 442, mount, "", AT_EMPTY_PATH, &attributes, sizeof attributes);
}

inline long MakeMountReadOnly(int mount) { return SetMountAttributes(mount, {.set = 1}); }

// Makes an unattached mount show its files' owners through a user namespace's id maps.
inline long MapMountOwners(int mount, int user_namespace) {
  constexpr uint64_t kIdmap = 0x100000;
  return SetMountAttributes(mount, {.set = kIdmap, .user_namespace = static_cast<uint64_t>(user_namespace)});
}

}  // namespace baton::kernel
