#include "sandbox/confined/host.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "sandbox/confined/landlock.h"
#include "sandbox/confined/seat_pool.h"
#include "sandbox/confined/spawn_protocol.h"
#include "sandbox/container/kernel.h"
#include "sandbox/container/seccomp.h"
#include "sandbox/guest/protocol.h"

namespace baton::confined {
namespace {

using container::Blueprint;
using container::Container;

// A spawner that is killed leaves its requests unanswered. They are made again to the next.
constexpr int kAttempts = 3;

constexpr char kRemedy[] =
    "Allow user namespaces (in Docker: --privileged), or name a sandbox service in the job's `sandbox.service`.";

// Only a stuck kernel makes the spawner or a warden take this long.
bool AwaitReady(int fd, short events) {
  constexpr int kPatienceMillis = 60'000;
  pollfd watched{.fd = fd, .events = events};
  return TEMP_FAILURE_RETRY(::poll(&watched, 1, kPatienceMillis)) > 0;
}

absl::StatusOr<std::array<UniqueFd, 2>> SocketPair() {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return ErrnoError("cannot create a socket");
  return std::array{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

absl::StatusOr<wire::Frame> ReceiveAnswer(wire::Channel& channel) {
  std::optional<wire::Frame> frame = channel.Receive(AwaitReady);
  if (!frame) return absl::UnavailableError("the process that starts sandboxes did not answer");
  if (const auto done = frame->As<guest::Done>(); done && !done->error.empty()) return absl::InternalError(done->error);
  return *std::move(frame);
}

std::unique_ptr<container::Cgroup> NoCgroup() {
  return std::make_unique<container::Cgroup>(container::ControllerFolders{});
}

struct Warden {
  pid_t pid = 0;
  UniqueFd pidfd;
};

class ConfinedSandbox final : public Container {
 public:
  ConfinedSandbox(SeatPool& pool, std::unique_ptr<Seat> seat, Warden warden, container::AttachedGuest guest,
                  UniqueFd root)
      : Container(NoCgroup(), std::move(guest.channel), std::move(guest.pidfd), std::move(root)),
        pool_(pool),
        seat_(std::move(seat)),
        warden_(std::move(warden)) {}

  ~ConfinedSandbox() override {
    Kill();
    pool_.Return(std::move(seat_));
  }

  std::string identity() const override { return absl::StrCat(warden_.pid, " ", seat_->folder().string()); }

  void Kill() const override {
    StartKilling();
    if (AwaitReady(warden_.pidfd.get(), POLLIN)) seat_->EndStragglers().IgnoreError();
  }

 private:
  SeatPool& pool_;
  std::unique_ptr<Seat> seat_;
  const Warden warden_;
};

class Host final : public container::Backend {
 public:
  Host(UniqueFd program, Prepare setup, const fs::path& scratch, IdRange ids)
      : program_(std::move(program)), setup_(std::move(setup)), seats_(scratch, ids) {}

  ~Host() override {
    const absl::MutexLock lock(mutex_);
    StopSpawner();
  }

  absl::Status StartSpawner() {
    const absl::MutexLock lock(mutex_);
    absl::Status started = absl::UnavailableError("");
    for (int attempt = 0; attempt < kAttempts && absl::IsUnavailable(started); ++attempt) started = EnsureSpawner();
    return started;
  }

  absl::StatusOr<std::unique_ptr<Container>> Start(const Blueprint& blueprint) override {
    if (blueprint.with_network) return BadInput("a confined sandbox cannot have a network. ", kRemedy);
    for (int attempt = 1;; ++attempt) {
      absl::StatusOr<std::unique_ptr<Container>> sandbox = TryStart(blueprint);
      if (attempt == kAttempts || !absl::IsUnavailable(sandbox.status())) return sandbox;
    }
  }

  absl::StatusOr<std::unique_ptr<Container>> Adopt(const container::ControllerFolders&, const std::string& identity,
                                                   const fs::path& socket) override {
    const std::pair<std::string, std::string> words = absl::StrSplit(identity, absl::MaxSplits(' ', 1));
    Warden warden;
    if (!absl::SimpleAtoi(words.first, &warden.pid)) return absl::NotFoundError("it is a container, and we have none");
    // A guest does not outlive its warden. So if it is there afterwards, neither of these has gone to another.
    warden.pidfd.Reset(kernel::OpenProcess(warden.pid));
    std::unique_ptr<Seat> seat = Seat::Join(words.second);
    ASSIGN_OR_RETURN(container::AttachedGuest guest, container::AttachToGuest(socket));
    if (guest.pidfd.valid() && warden.pidfd.valid() && seat != nullptr) {
      return std::make_unique<ConfinedSandbox>(seats_, std::move(seat), std::move(warden), std::move(guest),
                                               UniqueFd());
    }
    kernel::KillProcess(guest.pidfd.get());
    return std::make_unique<Container>(NoCgroup(), std::move(guest.channel), UniqueFd(), UniqueFd());
  }

  void RemoveUnadopted() override { seats_.Collect(); }

  std::vector<container::Shortcoming> Shortcomings() const override {
    const bool has_unix_sockets = setup_.landlock_version >= landlock::kWithScopes;
    return {
        {std::string(kIsolationLimit),
         "Sandboxes are confined by chroot, a user each and seccomp, since this machine allows no containers. They are "
         "not root, have no /proc and no terminals, and can tell which process ids are in use.",
         kRemedy},
        {"memory", "The memory limit holds for each process's heap, not for a whole sandbox.", kRemedy},
        {"disk",
         "The disk limit holds for each file, not for a whole sandbox, which can fill the scratch folder's disk.",
         kRemedy},
        {"cpu", "The CPU limit is not enforced.", kRemedy},
        {"image folders", "The image's big system folders, such as /usr, are read-only, so apt cannot install there.",
         kRemedy},
        {"network",
         absl::StrCat("Sandboxes have no network, not even loopback",
                      has_unix_sockets ? "." : ", and no Unix sockets but connected pairs."),
         kRemedy},
    };
  }

 private:
  struct Spawner {
    Subprocess process;
    wire::Channel channel;
  };

  void StopSpawner() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!spawner_) return;
    spawner_->process.Signal(SIGKILL);
    spawner_->process.Wait();
    spawner_.reset();
  }

  absl::Status EnsureSpawner() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (spawner_ && !spawner_->process.Wait(absl::ZeroDuration())) return absl::OkStatus();
    StopSpawner();
    ASSIGN_OR_RETURN(auto ends, SocketPair());
    // It must outlive the thread that starts it, and it exits when the socket closes.
    ASSIGN_OR_RETURN(Subprocess process,
                     Subprocess::Spawn({.argv = {absl::StrCat("/proc/self/fd/", program_.get()), "confined"},
                                        .stdout_fd = ends[1].get(),
                                        .outlives_parent = true}));
    ends[1].Reset();
    spawner_.emplace(std::move(process), wire::Channel(std::move(ends[0])));
    spawner_->channel.Send(setup_, {}, AwaitReady);
    absl::Status status = ReceiveAnswer(spawner_->channel).status();
    if (!status.ok()) StopSpawner();
    return status;
  }

  absl::StatusOr<wire::Channel> RequestGuest(const Blueprint& blueprint, const Seat& seat, int root) {
    ASSIGN_OR_RETURN(auto ends, SocketPair());
    std::vector<int> fds = seat.Locks();
    fds.insert(fds.begin(), {ends[1].get(), root});
    const container::Limits& limits = blueprint.limits;
    const Spawn request{.user = seat.user(),
                        .max_processes = limits.pids - 1,  // The guest is one, but has another user.
                        .max_data_bytes = limits.memory_bytes,
                        .max_file_bytes = limits.disk_bytes,
                        .merge_pages = blueprint.merge_pages,
                        .best_effort = limits.cpu_class == container::CpuClass::kBestEffort};
    const absl::MutexLock lock(mutex_);
    RETURN_IF_ERROR(EnsureSpawner());
    if (!spawner_->channel.Send(request, fds, AwaitReady)) StopSpawner();  // The caller reads the end of the stream.
    return wire::Channel(std::move(ends[0]));
  }

  // After a failure the seat is let go as it is, since a warden may yet start on it.
  absl::StatusOr<std::unique_ptr<Container>> TryStart(const Blueprint& blueprint) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const ImagePlan> plan, seats_.Plan(blueprint.layers));
    if (plan->copied_bytes > blueprint.limits.disk_bytes) {
      return BadInput("a confined sandbox gets a copy of the ", plan->copied_bytes,
                      " bytes that its image has outside the system folders, which exceeds its disk limit of ",
                      blueprint.limits.disk_bytes, "; raise the disk and memory limits");
    }
    ASSIGN_OR_RETURN(std::unique_ptr<Seat> seat, seats_.Take(blueprint.layers, *plan));
    ASSIGN_OR_RETURN(UniqueFd root, seat->Furnish(*plan));
    ASSIGN_OR_RETURN(wire::Channel guest, RequestGuest(blueprint, *seat, root.get()));
    ASSIGN_OR_RETURN(wire::Frame answer, ReceiveAnswer(guest));
    const std::optional<Started> started = answer.As<Started>();
    if (!started || answer.fds.size() != 2)
      return absl::ResourceExhaustedError("too many open files; raise `ulimit -n`");
    return std::make_unique<ConfinedSandbox>(
        seats_, std::move(seat), Warden{static_cast<pid_t>(started->warden), std::move(answer.fds[1])},
        container::AttachedGuest{std::move(guest), std::move(answer.fds[0])}, std::move(root));
  }

  const UniqueFd program_;
  const Prepare setup_;
  SeatPool seats_;
  absl::Mutex mutex_;
  std::optional<Spawner> spawner_ ABSL_GUARDED_BY(mutex_);
};

absl::Status CheckPrivileges() {
  if (::geteuid() != 0) return absl::PermissionDeniedError("they need root");
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[2] = {};
  ::syscall(SYS_capget, &header, sets);
  constexpr std::pair<int, const char*> kNeeded[] = {
      {CAP_CHOWN, "CHOWN"},   {CAP_DAC_OVERRIDE, "DAC_OVERRIDE"}, {CAP_FOWNER, "FOWNER"}, {CAP_KILL, "KILL"},
      {CAP_SETGID, "SETGID"}, {CAP_SYS_CHROOT, "SYS_CHROOT"},     {CAP_SETUID, "SETUID"}, {CAP_MKNOD, "MKNOD"}};
  std::string missing;
  for (const auto& [capability, name] : kNeeded) {
    if ((sets[0].effective >> capability & 1) == 0) absl::StrAppend(&missing, " --cap-add=", name);
  }
  return missing.empty() ? absl::OkStatus() : absl::PermissionDeniedError("the container needs" + missing);
}

// Its name carries the version of its layout.
absl::StatusOr<fs::path> PrepareScratch() {
  const char* chosen = std::getenv("BATON_SCRATCH");
  std::error_code ignored;
  const fs::path parent =
      ResolveUserPath(chosen != nullptr && *chosen != '\0' ? chosen : CacheFolder().c_str(), fs::current_path(ignored));
  fs::path folder = parent / "confined-1";
  RETURN_IF_ERROR(CreateFolders(parent));
  if (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return ErrnoError("cannot create " + folder.string());
  struct stat info{};
  if (::lstat(folder.c_str(), &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != 0 || (info.st_mode & 077) != 0) {
    return absl::PermissionDeniedError(folder.string() + " must be a folder that only root can enter");
  }
  struct statvfs mount{};
  if (::statvfs(folder.c_str(), &mount) == 0 && (mount.f_flag & (ST_NODEV | ST_NOEXEC)) != 0) {
    return absl::FailedPreconditionError(parent.string() + " is mounted nodev or noexec; set BATON_SCRATCH elsewhere");
  }
  return folder;
}

absl::StatusOr<std::unique_ptr<container::Backend>> TryOpenHost(const fs::path& guest_program) {
  RETURN_IF_ERROR(CheckPrivileges());
  ASSIGN_OR_RETURN(const IdRange ids, FindIdRange());
  ASSIGN_OR_RETURN(const fs::path scratch, PrepareScratch());
  // Kept open, so that a later spawner is of our version.
  UniqueFd program(::open(guest_program.c_str(), O_RDONLY | O_CLOEXEC));
  if (!program.valid()) return ErrnoError("cannot open " + guest_program.string());
  Prepare setup{.landlock_version = landlock::Version()};
  ASSIGN_OR_RETURN(setup.filter, container::CompileConfinedFilter(setup.landlock_version >= landlock::kWithScopes));
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  auto host = std::make_unique<Host>(std::move(program), std::move(setup), scratch, ids);
  RETURN_IF_ERROR(host->StartSpawner());
  return host;
}

}  // namespace

absl::StatusOr<std::unique_ptr<container::Backend>> OpenHost(const fs::path& guest_program) {
  absl::StatusOr<std::unique_ptr<container::Backend>> host = TryOpenHost(guest_program);
  if (host.ok()) return host;
  return absl::Status(host.status().code(),
                      absl::StrCat("confined sandboxes cannot run either: ", host.status().message(), ". ", kRemedy));
}

}  // namespace baton::confined
