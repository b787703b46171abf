#include "sandbox/vm/init/init.h"

#include <fcntl.h>
#include <linux/random.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <ctime>
#include <functional>
#include <optional>

#include "sandbox/container/kernel.h"
#include "sandbox/vm/init/devices.h"
#include "sandbox/vm/init/file_systems.h"
#include "sandbox/vm/init/guest_process.h"
#include "sandbox/vm/init/must.h"
#include "sandbox/vm/init/network.h"
#include "sandbox/vm/init/shutdown_watch.h"
#include "sandbox/vm/link/multiplexer.h"

namespace baton::vm {
namespace {

// FIFREEZE and FITHAW. Their header and the C library's <sys/mount.h> exclude each other.
constexpr unsigned long kFreezeFileSystem = _IOWR('X', 119, int);
constexpr unsigned long kThawFileSystem = _IOWR('X', 120, int);

void Reseed(const std::string& entropy) {
  constexpr unsigned long kReseedNow = _IO('R', 7);
  struct {
    int bits = 256;
    int size = 32;
    char bytes[32] = {};
  } seed;
  entropy.copy(seed.bytes, sizeof seed.bytes);
  static const UniqueFd kRandom(::open("/dev/urandom", O_WRONLY | O_CLOEXEC));  // The agent may delete it later.
  ::ioctl(kRandom.get(), RNDADDENTROPY, &seed);
  ::ioctl(kRandom.get(), kReseedNow);
}

// Whatever commands do, the node must be answered.
void ComeFirst() {
  const sched_param priority{.sched_priority = 1};
  ::sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &priority);
  guest::WriteBytes(UniqueFd(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC)).get(), "-1000");
}

// Only a child returns. PID 1 becomes the image's init, or else does nothing but reap.
void LeaveFirstPlaceToImage() {
  if (Must(::fork(), "fork") == 0) return;
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::execl("/sbin/init", "/sbin/init", nullptr);
  kernel::CloseFrom(STDERR_FILENO + 1);
  ::signal(SIGCHLD, SIG_IGN);
  while (true) ::pause();
}

class Init {
 public:
  Init() {
    link_.SetPort(OpenPort());
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigaddset(&blocked, SIGPIPE);
    ::sigprocmask(SIG_SETMASK, &blocked, nullptr);
    signals_.Reset(Must(::signalfd(-1, &blocked, SFD_NONBLOCK | SFD_CLOEXEC), "watch children"));
  }

  void Serve() {
    while (!GuestHasEnded()) {
      std::vector<pollfd> watches = {{.fd = signals_.get(), .events = POLLIN}};
      link_.AddWatches(watches);
      forwards_.AddWatches(watches);
      constexpr int kLookMillis = 500;
      if (::poll(watches.data(), watches.size(), shutdown_ ? kLookMillis : -1) == 0 && shutdown_->HasBegun()) return;
      ReportMemoryKills();
      forwards_.Accept();
      // A port without a node is always ready, and nothing announces the next.
      constexpr useconds_t kNodeWaitMicros = 20'000;
      if (link_.Advance(watches) != Multiplexer::State::kOpen) ::usleep(kNodeWaitMicros);
    }
  }

 private:
  bool GuestHasEnded() {
    if (signalfd_siginfo signal{}; ::read(signals_.get(), &signal, sizeof signal) <= 0) return false;
    for (pid_t child = 0; (child = ::waitpid(-1, nullptr, WNOHANG)) > 0;) {
      if (guest_ && child == guest_->pid()) return true;
    }
    return false;
  }

  void ReportMemoryKills() {
    const int64_t kills = guest_ ? guest_->OutOfMemoryKills() : 0;
    if (std::exchange(reported_kills_, kills) != kills) link_.Send(MemoryKills{kills});
  }

  void Handle(const wire::Frame& frame) {
    if (const auto wake = frame.As<Wake>()) {
      WakeUp(*wake);
    } else if (const auto hold = frame.As<Hold>()) {
      ::ioctl(data_disk_.get(), kFreezeFileSystem, 0);
      link_.HoldAfter(Held{hold->number});
    } else if (const auto open = frame.As<OpenStream>()) {
      link_.AddStream(open->stream, guest_ ? guest_->Dial() : UniqueFd());
    } else if (const auto forward = frame.As<Forward>()) {
      forwards_.Set(forward->ports);
    } else if (const auto setup = frame.As<guest::Configure>(); setup && guest_) {
      guest_->Configure(*setup);
    } else if (const auto boot = frame.As<Boot>()) {
      link_.Send(guest::Done{TryToBoot(*boot)});
    }
  }

  // The clock comes before the disk, since the node tells by a file's times whether it has changed.
  void WakeUp(const Wake& wake) {
    if (!wake.entropy.empty()) Reseed(wake.entropy);
    if (!wake.identity.empty() && kind_ == Boot::Kind::kMicro) SetIdentity(wake.identity);
    constexpr int64_t kNanos = 1'000'000'000;
    const timespec now{wake.unix_nanos / kNanos, wake.unix_nanos % kNanos};
    ::clock_settime(CLOCK_REALTIME, &now);
    ::ioctl(data_disk_.get(), kThawFileSystem, 0);
    if (std::exchange(node_, wake.node) != wake.node) link_.Reset();
    link_.ReleaseWith(MemoryKills{reported_kills_});
  }

  std::string TryToBoot(const Boot& request) {
    kind_ = request.kind;
    if (kind_ == Boot::Kind::kTrial) return "";
    try {
      data_disk_ = MountLayers(request);
      UniqueFd cgroup = MakeCgroup(request);
      BringUpNetwork();
      constexpr std::string_view kHostName = "sandbox";
      if (kind_ != Boot::Kind::kOwnDisk) Must(::sethostname(kHostName.data(), kHostName.size()), "set the host name");
      if (kind_ == Boot::Kind::kMicro) SetIdentity(std::string(16, '\0'));
      if (kind_ == Boot::Kind::kFromLayers) {
        EnterImage();
        LeaveFirstPlaceToImage();
      }
      guest_.emplace(kind_, std::move(cgroup));
      if (request.layers > 0 && request.shares_layers) shutdown_.emplace();
      ComeFirst();
      return "";
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }

  Multiplexer link_{wire::kMaxFrameBytes, std::bind_front(&Init::Handle, this)};
  UniqueFd signals_;
  int64_t node_ = 0;
  Boot::Kind kind_ = Boot::Kind::kTrial;
  UniqueFd data_disk_;
  std::optional<GuestProcess> guest_;
  Forwards forwards_;
  std::optional<ShutdownWatch> shutdown_;
  int64_t reported_kills_ = 0;
};

}  // namespace

int RunInit() {
  try {
    if (::getpid() == 1) {
      StartDrivers();
    } else if (::access("/sys/class/virtio-ports", F_OK) != 0) {
      throw std::runtime_error(
          "this is for the inside of a virtual machine of Baton's, with the driver virtio_console");
    }
    Init().Serve();
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "baton-guest: %s\n", error.what());
  }
  return EXIT_FAILURE;
}

}  // namespace baton::vm
