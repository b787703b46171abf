#include "sandbox/container/host.h"

#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>

#include "base/files.h"
#include "base/status.h"
#include "sandbox/container/kernel.h"
#include "sandbox/container/seccomp.h"
#include "sandbox/guest/protocol.h"

namespace baton::container {
namespace {

constexpr int64_t kNobody = 65534;
// A spawner that is killed leaves its requests unanswered. They are made again to the next.
constexpr int kAttempts = 3;

// Only a stuck kernel makes the spawner take this long.
bool AwaitReady(int fd, short events) {
  constexpr int kPatienceMillis = 60'000;
  pollfd watched{.fd = fd, .events = events};
  return TEMP_FAILURE_RETRY(::poll(&watched, 1, kPatienceMillis)) > 0;
}

// What `uid` of our user namespace stands for in its parent, if it exists.
std::optional<int64_t> OuterUid(int64_t uid) {
  std::istringstream ranges(ReadFile("/proc/self/uid_map").value_or(""));
  for (int64_t inside = 0, outside = 0, count = 0; ranges >> inside >> outside >> count;) {
    if (inside <= uid && uid < inside + count) return outside + uid - inside;
  }
  return std::nullopt;
}

absl::Status EnterOwnNamespaces() {
  const std::pair<const char*, std::string> maps[] = {{"/proc/self/setgroups", "deny"},
                                                      {"/proc/self/uid_map", absl::StrCat("0 ", ::geteuid(), " 1")},
                                                      {"/proc/self/gid_map", absl::StrCat("0 ", ::getegid(), " 1")}};
  if (::unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return ErrnoError("cannot create a user namespace");
  for (const auto& [path, text] : maps) {
    const UniqueFd fd(::open(path, O_WRONLY | O_CLOEXEC));
    if (!fd.valid() || !WriteAll(fd.get(), text).ok()) return ErrnoError("cannot map the user in a user namespace");
  }
  return absl::OkStatus();
}

// Makes us root of some user namespace, with mounts of our own, and returns the id in it that sandboxes run as.
absl::StatusOr<int64_t> TakeIdentity() {
  if (::geteuid() == 0 && OuterUid(kNobody)) {
    if (::unshare(CLONE_NEWNS) != 0 || ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) {
      return ErrnoError("cannot create a mount namespace");
    }
    return kNobody;
  }
  if (OuterUid(::geteuid()) == 0) {
    return absl::PermissionDeniedError("root is the only user here, and a sandbox never runs as host root");
  }
  RETURN_IF_ERROR(EnterOwnNamespaces());
  return 0;
}

// Guests run from a sealed copy, so that nothing reached through /proc/self/exe is a file of the host.
absl::StatusOr<UniqueFd> SealedCopy(const fs::path& program) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(program));
  constexpr unsigned kExecutable = 0x10;  // MFD_EXEC, which kernels before 6.3 refuse.
  constexpr unsigned kFlags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  UniqueFd copy(::memfd_create("baton-guest", kFlags | kExecutable));
  if (!copy.valid()) copy.Reset(::memfd_create("baton-guest", kFlags));
  if (!copy.valid()) return ErrnoError("cannot create a memory file");
  RETURN_IF_ERROR(WriteAll(copy.get(), bytes));
  if (::fcntl(copy.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) != 0)
    return ErrnoError("cannot seal");
  return copy;
}

void RaiseOpenFileLimit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

absl::StatusOr<std::array<UniqueFd, 2>> SocketPair() {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return ErrnoError("cannot create a socket");
  return std::array{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

// Returns the descriptors that came with it.
absl::StatusOr<std::vector<UniqueFd>> ReceiveDone(wire::Channel& channel) {
  std::optional<wire::Frame> frame = channel.Receive(AwaitReady);
  const std::optional<guest::Done> done = frame ? frame->As<guest::Done>() : std::nullopt;
  if (!done) return absl::UnavailableError("the process that starts sandboxes did not answer");
  if (!done->error.empty()) return absl::InternalError(done->error);
  return std::move(frame->fds);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Host>> Host::Open(const fs::path& guest_program, const fs::path& cgroup_record) {
  ASSIGN_OR_RETURN(UniqueFd program, SealedCopy(guest_program));
  ASSIGN_OR_RETURN(const SeccompFilters filters, CompileSeccompFilters());
  ASSIGN_OR_RETURN(const int64_t host_id, TakeIdentity());
  RaiseOpenFileLimit();
  std::unique_ptr<Host> host(new Host(std::move(program), {host_id, filters.shared, filters.final}, cgroup_record));
  absl::Status started = absl::UnavailableError("");
  for (int attempt = 0; attempt < kAttempts && absl::IsUnavailable(started); ++attempt) {
    const absl::MutexLock lock(host->mutex_);
    started = host->EnsureSpawner();
  }
  RETURN_IF_ERROR(started);
  return host;
}

Host::~Host() {
  const absl::MutexLock lock(mutex_);
  StopSpawner();
}

void Host::StopSpawner() {
  if (!spawner_) return;
  spawner_->process.Signal(SIGKILL);
  spawner_->process.Wait();
  spawner_.reset();
}

absl::Status Host::EnsureSpawner() {
  if (spawner_ && !spawner_->process.Wait(absl::ZeroDuration())) return absl::OkStatus();
  StopSpawner();
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  // It must outlive the thread that starts it, and it exits when the socket closes.
  ASSIGN_OR_RETURN(Subprocess process, Subprocess::Spawn({.argv = {absl::StrCat("/proc/self/fd/", program_.get())},
                                                          .stdout_fd = ends[1].get(),
                                                          .outlives_parent = true}));
  ends[1].Reset();
  spawner_.emplace(std::move(process), wire::Channel(std::move(ends[0])));
  spawner_->channel.Send(setup_, {}, AwaitReady);
  absl::Status status = ReceiveDone(spawner_->channel).status();
  if (!status.ok()) StopSpawner();
  return status;
}

absl::StatusOr<wire::Channel> Host::RequestContainer(const Blueprint& blueprint, const Cgroup& cgroup) {
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  ASSIGN_OR_RETURN(const Cgroup::Entrances entrances, cgroup.OpenEntrances());
  std::vector<int> fds = {ends[1].get()};
  if (entrances.v2_folder.valid()) fds.push_back(entrances.v2_folder.get());
  std::vector<UniqueFd> layers;
  for (const fs::path& folder : blueprint.layers) {
    ASSIGN_OR_RETURN(layers.emplace_back(), layer_mounts_.Clone(folder));
    fds.push_back(layers.back().get());
  }
  for (const UniqueFd& tasks : entrances.v1_tasks) fds.push_back(tasks.get());
  constexpr int64_t kBytesPerFile = 16 << 10;
  const Limits& limits = blueprint.limits;
  const Spawn request{.layers = std::ssize(layers),
                      .disk_bytes = limits.disk_bytes,
                      .disk_files = std::max<int64_t>(limits.disk_bytes / kBytesPerFile, 1024),
                      .has_cgroup_v2 = entrances.v2_folder.valid(),
                      .max_processes = cgroups_.Has(kPids) || !kernel::IsAtLeast("5.14") ? 0 : limits.pids,
                      .max_data_bytes = cgroups_.Has(kMemory) ? 0 : limits.memory_bytes,
                      .with_network = blueprint.with_network,
                      .merge_pages = blueprint.merge_pages,
                      .best_effort = limits.cpu_class == CpuClass::kBestEffort,
                      .own_cores = limits.cpu_class == CpuClass::kLatencySensitive,
                      .with_kvm = blueprint.with_kvm};

  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(EnsureSpawner());
  if (!spawner_->channel.Send(request, fds, AwaitReady)) StopSpawner();  // The caller then reads the end of the stream.
  return wire::Channel(std::move(ends[0]));
}

absl::StatusOr<std::unique_ptr<Container>> Host::TryStart(const Blueprint& blueprint) {
  // Earlier kernels judge a write to a cgroup by the writer's user, and the guest's may not be ours.
  const bool with_freezer = blueprint.with_freezer && (setup_.host_id == 0 || kernel::IsAtLeast("5.16"));
  ASSIGN_OR_RETURN(std::unique_ptr<Cgroup> cgroup, cgroups_.Create(blueprint.limits, with_freezer));
  ASSIGN_OR_RETURN(wire::Channel guest, RequestContainer(blueprint, *cgroup));
  ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, ReceiveDone(guest));
  if (fds.size() != 2) return absl::ResourceExhaustedError("too many open files; raise `ulimit -n`");
  return std::make_unique<Container>(std::move(cgroup), std::move(guest), std::move(fds[0]), std::move(fds[1]));
}

absl::StatusOr<std::unique_ptr<Container>> Host::Start(const Blueprint& blueprint) {
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<std::unique_ptr<Container>> container = TryStart(blueprint);
    if (attempt == kAttempts || !absl::IsUnavailable(container.status())) return container;
  }
}

absl::StatusOr<std::unique_ptr<Container>> Host::Adopt(const ControllerFolders& cgroups, const std::string&,
                                                       const fs::path& socket) {
  ASSIGN_OR_RETURN(AttachedGuest guest, AttachToGuest(socket));
  return std::make_unique<Container>(cgroups_.Adopt(cgroups), std::move(guest.channel), std::move(guest.pidfd),
                                     UniqueFd());
}

std::vector<Shortcoming> Host::Shortcomings() const {
  const std::string remedy =
      "Run where cgroups are writable: as root, or under `systemd-run --user --scope` with the controller delegated.";
  std::vector<Shortcoming> shortcomings;
  if (!cgroups_.Has(kMemory)) {
    shortcomings.push_back(
        {"memory", "The memory limit holds for each process's heap, not for a whole sandbox.", remedy});
  }
  // Since 5.14 the kernel counts processes for each user namespace, so a resource limit does as well as a cgroup.
  if (!cgroups_.Has(kPids) && !kernel::IsAtLeast("5.14")) {
    shortcomings.push_back({"pids", "The limit on processes is not enforced.", remedy});
  }
  if (!cgroups_.Has(kCpu)) shortcomings.push_back({"cpu", "The CPU limit is not enforced.", remedy});
  return shortcomings;
}

}  // namespace baton::container
