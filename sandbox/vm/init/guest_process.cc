#include "sandbox/vm/init/guest_process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "sandbox/container/kernel.h"
#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/guest.h"
#include "sandbox/guest/lease.h"
#include "sandbox/guest/oom_kills.h"
#include "sandbox/vm/init/file_systems.h"
#include "sandbox/vm/init/must.h"

namespace baton::vm {
namespace {

// Abstract, so that it needs no folder and is in no one's way.
constexpr sockaddr_un kGuestAddress{.sun_family = AF_UNIX, .sun_path = "\0baton-guest"};

bool UseGuestAddress(decltype(::connect) call, int socket) {
  return call(socket, reinterpret_cast<const sockaddr*>(&kGuestAddress), sizeof kGuestAddress) == 0;
}

UniqueFd NewUnixSocket() { return UniqueFd(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)); }

void WriteSetting(int folder, const char* file, const std::string& value) {
  guest::WriteBytes(UniqueFd(::openat(folder, file, O_WRONLY | O_CLOEXEC)).get(), value);
}

void LeaveInitBehind(int link) {
  constexpr int kLink = STDERR_FILENO + 1;
  ::dup3(link, kLink, O_CLOEXEC);
  kernel::CloseFrom(kLink + 1);
  const UniqueFd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) ::dup2(null.get(), standard);
  for (int signal = 1; signal < NSIG; ++signal) ::signal(signal, SIG_DFL);
  ::clearenv();
  ::setsid();
  ::umask(022);
  ::prctl(PR_SET_NAME, "baton-guest");
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  constexpr rlim_t kOpenFiles = 4096;
  const rlimit files{kOpenFiles, 256 * kOpenFiles};
  ::setrlimit(RLIMIT_NOFILE, &files);
}

[[noreturn]] void BecomeMachineGuest(Boot::Kind kind, int link) {
  LeaveInitBehind(link);
  wire::Channel init{UniqueFd(STDERR_FILENO + 1)};
  try {
    if (kind == Boot::Kind::kMicro) {
      ShowIdentity();
      EnterImage();
    }
    Must(::chdir("/"), "enter /");
  } catch (const std::runtime_error& error) {
    init.Send(guest::Done{error.what()});
    ::_exit(EXIT_FAILURE);
  }
  guest::DeclareInMachine();
  UniqueFd oom_score(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  guest::WriteBytes(oom_score.get(), "0");
  init.Send(guest::Done{});
  // The node reads the writable layer from the disk, so what the guest offers in its place goes nowhere.
  guest::Serve(std::move(init), std::move(oom_score), UniqueFd(::open("/dev/null", O_RDONLY | O_CLOEXEC)));
  ::_exit(EXIT_SUCCESS);
}

}  // namespace

UniqueFd MakeCgroup(const Boot& request) {
  const std::string root = std::string(kPrivateFolder) + "/cgroup";
  MakeFolders(root);
  if (::mount("cgroup2", root.c_str(), "cgroup2", 0, nullptr) != 0) return {};
  for (const char* controller : {"+memory", "+pids"}) {
    WriteSetting(AT_FDCWD, (root + "/cgroup.subtree_control").c_str(), controller);
  }
  MakeFolders(root + "/baton");
  UniqueFd cgroup(::open((root + "/baton").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  WriteSetting(cgroup.get(), "memory.max", std::to_string(request.memory_bytes));
  WriteSetting(cgroup.get(), "pids.max", std::to_string(request.pids));
  return cgroup;
}

GuestProcess::GuestProcess(Boot::Kind kind, UniqueFd cgroup)
    : listener_(NewUnixSocket()), memory_counters_(::openat(cgroup.get(), "memory.events", O_RDONLY | O_CLOEXEC)) {
  Must(UseGuestAddress(::bind, listener_.get()) ? ::listen(listener_.get(), SOMAXCONN) : -1, "listen for the guest");
  int ends[2] = {-1, -1};
  Must(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "create a socket");
  first_link_.emplace(UniqueFd(ends[0]));
  // Beside a whole system, commands must see its processes and mounts.
  pid_ =
      Must(kernel::Clone(kind == Boot::Kind::kMicro ? CLONE_NEWPID | CLONE_NEWNS : 0, cgroup.get()), "start the guest");
  if (pid_ == 0) BecomeMachineGuest(kind, ends[1]);
  ::close(ends[1]);
  const std::optional<wire::Frame> frame = first_link_->Receive();
  const guest::Done done = (frame ? frame->As<guest::Done>() : std::nullopt).value_or(guest::Done{"the guest ended"});
  if (!done.error.empty()) throw std::runtime_error(done.error);
}

// The sandbox's clock is the machine's, which stands still while QEMU does. Its lease is kept outside.
void GuestProcess::Configure(guest::Configure setup) {
  if (!first_link_) return;
  const UniqueFd lease(::memfd_create("lease", MFD_CLOEXEC));
  const guest::LeaseWords words{.expiry = INT64_MAX / 2};
  guest::WriteBytes(lease.get(), {reinterpret_cast<const char*>(&words), sizeof words});
  setup.time_to_live_millis = INT64_MAX / 4'000'000;
  setup.has_listener = true;
  std::exchange(first_link_, std::nullopt)->Send(std::move(setup), std::array{lease.get(), listener_.get()});
  listener_.Reset();
}

UniqueFd GuestProcess::Dial() const {
  UniqueFd socket = NewUnixSocket();
  return UseGuestAddress(::connect, socket.get()) ? std::move(socket) : UniqueFd();
}

int64_t GuestProcess::OutOfMemoryKills() const { return guest::ReadOutOfMemoryKills(memory_counters_.get()); }

}  // namespace baton::vm
