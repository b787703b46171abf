#include "sandbox/container/seccomp.h"

#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/status.h"

namespace baton::container {
namespace {

// Left out on purpose: bpf, io_uring, perf_event_open, userfaultfd, the keyrings, setns, chroot, file handles,
// fanotify, modules, swap, quotas, the clock setters, and the new mount calls that the spawner does not use.
constexpr std::string_view kOrdinaryCalls =
    // Files
    "access chdir chmod close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 fadvise64 "
    "fallocate fchdir fchmod fchmodat fchmodat2 fcntl fdatasync fgetxattr flistxattr flock "
    "fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 getxattr "
    "lgetxattr link linkat listxattr llistxattr lremovexattr lseek lsetxattr lstat memfd_create mkdir mkdirat mknod "
    "mknodat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read "
    "readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile setxattr splice stat "
    "statfs statx symlink symlinkat sync_file_range tee truncate umask unlink unlinkat utime utimensat utimes "
    "write writev "
    // Waiting and time
    "alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 "
    "epoll_wait eventfd eventfd2 futex futex_waitv getitimer gettimeofday inotify_add_watch inotify_init "
    "inotify_init1 inotify_rm_watch nanosleep pause poll ppoll pselect6 restart_syscall select setitimer time "
    "timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime "
    "timerfd_settime times "
    // Memory
    "brk get_mempolicy madvise membarrier mincore mlock mlock2 mlockall mmap mprotect mremap msync munlock munlockall "
    "munmap pkey_alloc pkey_free pkey_mprotect "
    // Processes
    "arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu getegid geteuid "
    "getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage "
    "getsid gettid getuid ioprio_get pidfd_open prctl prlimit64 process_vm_readv ptrace rseq sched_get_priority_max "
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp set_robust_list "
    "set_tid_address setpgid setpriority setresgid setresuid setrlimit setsid sysinfo uname vfork wait4 waitid "
    // Signals
    "kill pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend "
    "rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill "
    // Sockets
    "accept accept4 connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg "
    "sendto setsockopt shutdown";

constexpr std::string_view kIpcCalls =
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget "
    "semop semtimedop shmat shmctl shmdt shmget";

constexpr std::string_view kOwnerCalls = "chown fchown fchownat lchown";
// But for setresgid and setresuid, which set a sandbox up.
constexpr std::string_view kUserCalls = "setfsgid setfsuid setgid setgroups setregid setreuid setuid";

constexpr uint32_t kPretend = SCMP_ACT_ERRNO(0);

constexpr std::string_view kSetUpCalls = "mount move_mount pivot_root sethostname umount2 unshare";

// The kernel reads only the low half of an int argument.
scmp_arg_cmp IntIs(unsigned argument, uint32_t value) { return {argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value}; }

class Filter {
 public:
  explicit Filter(uint32_t default_action) : context_(seccomp_init(default_action), seccomp_release) {
    constexpr int kBinaryTree = 2;
    error_ = seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, kBinaryTree);
  }

  // `names` are separated by spaces.
  void Add(uint32_t action, std::string_view names, const std::vector<scmp_arg_cmp>& conditions = {}) {
    for (const std::string_view name : absl::StrSplit(names, ' ')) {
      if (error_ != 0) return;
      const int call = seccomp_syscall_resolve_name(std::string(name).c_str());
      error_ = seccomp_rule_add_array(context_.get(), action, call, conditions.size(), conditions.data());
    }
  }

  absl::StatusOr<std::string> Compile() {
    // The buffer must be exactly as large as the program: libseccomp 2.6.0 fills all of it, reading past its own copy.
    size_t size = 0;
    if (error_ == 0) error_ = seccomp_export_bpf_mem(context_.get(), nullptr, &size);
    std::string program(size, '\0');
    if (error_ == 0) error_ = seccomp_export_bpf_mem(context_.get(), program.data(), &size);
    if (error_ == 0) return program;
    errno = -error_;
    return ErrnoError("cannot compile the seccomp filter");
  }

 private:
  std::unique_ptr<void, decltype(&seccomp_release)> context_;
  int error_ = 0;
};

absl::StatusOr<std::string> SharedFilter() {
  Filter filter(SCMP_ACT_ERRNO(ENOSYS));
  for (const std::string_view names : {kOrdinaryCalls, kIpcCalls, kSetUpCalls}) filter.Add(SCMP_ACT_ALLOW, names);
  filter.Add(SCMP_ACT_ALLOW, "bind clone clone3 ioctl syncfs");
  for (const std::string_view names : {kOwnerCalls, kUserCalls}) filter.Add(kPretend, names);
  // Other families are kernel surface that programs do not need, and some (vsock) ignore network namespaces.
  for (const int family : {AF_UNIX, AF_INET, AF_INET6})
    filter.Add(SCMP_ACT_ALLOW, "socket socketpair", {IntIs(0, family)});
  filter.Add(SCMP_ACT_ALLOW, "socket", {IntIs(0, AF_NETLINK), IntIs(2, NETLINK_ROUTE)});
  // What a kernel without auditing says. After any other error, useradd and PAM give up.
  filter.Add(SCMP_ACT_ERRNO(EPROTONOSUPPORT), "socket", {IntIs(0, AF_NETLINK), IntIs(2, NETLINK_AUDIT)});
  // A real one would flush the host's disks, and the sandbox's files are in memory.
  filter.Add(kPretend, "sync");
  return filter.Compile();
}

absl::StatusOr<std::string> FinalFilter() {
  Filter filter(SCMP_ACT_ALLOW);
  filter.Add(SCMP_ACT_ERRNO(EPERM), kSetUpCalls);
  filter.Add(kPretend, "setresgid setresuid");
  // Every other namespace needs a capability, which only a new user namespace could give.
  filter.Add(SCMP_ACT_ERRNO(EPERM), "clone", {{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER}});
  // A filter cannot read its flags. ENOSYS makes the C library fall back to clone.
  filter.Add(SCMP_ACT_ERRNO(ENOSYS), "clone3");
  // The guest has the agent's user, which is all that changing its limits takes.
  filter.Add(SCMP_ACT_ERRNO(EPERM), "prlimit64", {IntIs(0, 1)});
  return filter.Compile();
}

}  // namespace

absl::StatusOr<SeccompFilters> CompileSeccompFilters() {
  SeccompFilters filters;
  ASSIGN_OR_RETURN(filters.shared, SharedFilter());
  ASSIGN_OR_RETURN(filters.final, FinalFilter());
  return filters;
}

absl::StatusOr<std::string> CompileConfinedFilter(bool abstract_sockets_are_scoped) {
  Filter filter(SCMP_ACT_ERRNO(ENOSYS));
  for (const std::string_view names : {kOrdinaryCalls, kUserCalls}) filter.Add(SCMP_ACT_ALLOW, names);
  // These set a sandbox up. Afterwards no process has the capability for the first, and the rest only take rights away.
  filter.Add(SCMP_ACT_ALLOW, "chroot landlock_add_rule landlock_create_ruleset landlock_restrict_self");
  filter.Add(SCMP_ACT_ALLOW, "clone", {{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, 0}});
  // Those of streams and terminals, of sockets, and of the guest's trap. The files are on the host's file system, whose
  // own requests, such as XFS's swap of extents, have had flaws.
  constexpr uint64_t kKindBits = 0xff00;
  for (const uint64_t kind : {0x5400, 0x8900, 0x2100})
    filter.Add(SCMP_ACT_ALLOW, "ioctl", {{1, SCMP_CMP_MASKED_EQ, kKindBits, kind}});
  filter.Add(kPretend, kOwnerCalls);
  filter.Add(kPretend, "sync syncfs");
  for (const int family : {AF_INET, AF_INET6, AF_NETLINK})
    filter.Add(SCMP_ACT_ERRNO(EAFNOSUPPORT), "socket", {IntIs(0, family)});
  if (abstract_sockets_are_scoped) {
    filter.Add(SCMP_ACT_ALLOW, "socket socketpair", {IntIs(0, AF_UNIX)});
    filter.Add(SCMP_ACT_ALLOW, "bind");
    return filter.Compile();
  }
  // A filter cannot read an address, and either end of a datagram pair can send to any.
  filter.Add(SCMP_ACT_ERRNO(EAFNOSUPPORT), "socket", {IntIs(0, AF_UNIX)});
  constexpr uint64_t kTypeBits = 0xf;
  for (const uint64_t type : {SOCK_STREAM, SOCK_SEQPACKET})
    filter.Add(SCMP_ACT_ALLOW, "socketpair", {IntIs(0, AF_UNIX), {1, SCMP_CMP_MASKED_EQ, kTypeBits, type}});
  return filter.Compile();
}

}  // namespace baton::container
