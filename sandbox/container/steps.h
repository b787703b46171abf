#pragma once

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "sandbox/guest/files.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::container {

// System calls that a process cannot go on without. A failure is sent to the node as guest::Done, and ends the process.
class Steps {
 public:
  explicit Steps(wire::Channel& node) : node_(node) {}

  int Must(long result, const char* action, const char* object = "") const {
    if (result >= 0) return static_cast<int>(result);
    node_.Send(guest::Done{guest::DescribeErrno(std::string("cannot ") + action + object)});
    ::_exit(EXIT_FAILURE);
  }

  void MakeFolder(const char* path, mode_t mode = 0755) const { Must(::mkdir(path, mode), "create ", path); }

  void Mount(const char* type, const char* target, unsigned long flags, const std::string& options) const {
    Must(::mount(type, target, type, flags, options.c_str()), "mount ", type);
  }

  void Bind(const char* source, const char* target, unsigned long flags = 0) const {
    Must(::mount(source, target, nullptr, MS_BIND | flags, nullptr), "bind ", source);
  }

  // Makes the working directory the root, and drops every mount outside it.
  void PivotHere() const {
    Must(::syscall(SYS_pivot_root, ".", "."), "change the root");
    Must(::umount2(".", MNT_DETACH), "unmount the old root");
  }

  void InstallFilter(const std::string& program) const {
    const sock_fprog filter{static_cast<unsigned short>(program.size() / sizeof(sock_filter)),
                            reinterpret_cast<sock_filter*>(const_cast<char*>(program.data()))};
    Must(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter), "install the seccomp filter");
  }

 private:
  wire::Channel& node_;
};

}  // namespace baton::container
