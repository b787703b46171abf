#include "tools/bench/sandbox/peers.h"

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/json.h"
#include "base/status.h"
#include "sandbox/container/cgroup_mounts.h"
#include "sandbox/container/seccomp.h"
#include "sandbox/container/spawn_protocol.h"
#include "sandbox/guest/protocol.h"

namespace baton {
namespace {

constexpr uid_t kSandboxUser = 65534;

constexpr char kConfig[] = R"({
  "ociVersion": "1.0.2", "hostname": "sandbox", "root": {"path": "root"},
  "process": {"user": {"uid": 0, "gid": 0}, "args": @ARGV, "env": ["PATH=/usr/bin:/bin"], "cwd": "/",
              "capabilities": {}, "noNewPrivileges": true},
  "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
             {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"]},
             {"destination": "/dev/pts", "type": "devpts", "source": "devpts", "options": ["newinstance", "ptmxmode=0666"]}],
  "linux": {
    "namespaces": [{"type": "user"}, {"type": "pid"}, {"type": "mount"}, {"type": "network"}, {"type": "ipc"},
                   {"type": "uts"}, {"type": "cgroup"}],
    "uidMappings": [{"containerID": 0, "hostID": 65534, "size": 1}],
    "gidMappings": [{"containerID": 0, "hostID": 65534, "size": 1}],
    "cgroupsPath": "/@ID",
    "resources": {"memory": {"limit": 2147483648, "swap": 2147483648}, "pids": {"limit": 512}},
    "maskedPaths": ["/proc/kallsyms", "/proc/kcore", "/proc/keys", "/proc/sysrq-trigger", "/proc/timer_list"],
    "readonlyPaths": ["/proc/sys"],
    "seccomp": {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"action": "SCMP_ACT_ALLOW", "names": @CALLS}]}}})";

std::vector<container::CgroupMount> OwnCgroups() {
  return container::ParseCgroupMounts(ReadFile("/proc/self/cgroup").value_or(""),
                                      ReadFile("/proc/self/mountinfo").value_or(""));
}

// About as many as ours. runc's own start-up needs some that ours leaves out.
std::string AllowedCalls() {
  const std::set<std::string> denied = {
      "bpf",           "mount",      "umount2", "unshare",         "setns",       "pivot_root",
      "chroot",        "reboot",     "swapon",  "swapoff",         "init_module", "finit_module",
      "delete_module", "kexec_load", "keyctl",  "perf_event_open", "userfaultfd"};
  Json names = Json::array();
  for (int number = 0; number < 440; ++number) {
    char* const name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
    if (name != nullptr && !denied.contains(name) && !std::string_view(name).starts_with("io_uring"))
      names.push_back(name);
    std::free(name);
  }
  return DumpJson(names);
}

absl::Status MountOn(const fs::path& target, const char* type, const std::string& options) {
  RETURN_IF_ERROR(CreateFolders(target));
  return ::mount(type, target.c_str(), type, 0, options.c_str()) == 0 ? absl::OkStatus()
                                                                      : ErrnoError("cannot mount " + target.string());
}

}  // namespace

absl::StatusOr<Floor> Floor::Start(const fs::path& program, const fs::path& image) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return ErrnoError("cannot create a socket");
  wire::Channel channel{UniqueFd(ends[0])};
  const UniqueFd theirs(ends[1]);
  SpawnOptions options{.argv = {program, image}, .stdout_fd = theirs.get()};
  const std::vector<container::CgroupMount> mounts = OwnCgroups();
  for (const container::CgroupMount& mount : mounts) {
    const auto has = [&](const char* controller) { return std::ranges::count(mount.controllers, controller) > 0; };
    if (has("memory") || has("pids") || has("cpu")) options.argv.push_back(mount.own);
    if (mounts.size() == 1) options.argv.push_back(mount.top);
  }
  ASSIGN_OR_RETURN(Subprocess process, Subprocess::Spawn(options));
  ASSIGN_OR_RETURN(const container::SeccompFilters filters, container::CompileSeccompFilters());
  channel.Send(container::Prepare{kSandboxUser, filters.shared, filters.final});
  return Floor(std::move(process), std::move(channel));
}

absl::Status Floor::RunTrue() {
  channel_.Send(guest::Sync{});
  const std::optional<wire::Frame> reply = channel_.Receive();
  const std::string error =
      reply ? reply->As<guest::Done>().value_or(guest::Done{"it is out of step"}).error : "it has ended";
  return error.empty() ? absl::OkStatus() : absl::InternalError("baton-floor failed: " + error);
}

absl::Status PrepareForRuntimes() {
  const std::vector<container::CgroupMount> mounts = OwnCgroups();
  if (::unshare(CLONE_NEWNS) != 0 || ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
    return ErrnoError("cannot create a mount namespace");
  }
  // runc gives its standard streams to the container's user, so it must not get the machine's own /dev/null.
  const ScratchFolder devices;
  RETURN_IF_ERROR(MountOn(devices.path(), "tmpfs", ""));
  const fs::path null = devices.path() / "null";
  if (::mknod(null.c_str(), S_IFCHR, makedev(1, 3)) != 0 || ::chmod(null.c_str(), 0666) != 0 ||
      ::mount(null.c_str(), "/dev/null", nullptr, MS_BIND, nullptr) != 0 ||
      ::umount2(devices.path().c_str(), MNT_DETACH) != 0) {
    return ErrnoError("cannot make a /dev/null of our own");
  }
  if (mounts.size() == 1) return absl::OkStatus();
  if (::unshare(CLONE_NEWCGROUP) != 0 || ::umount2("/sys/fs/cgroup", MNT_DETACH) != 0)
    return ErrnoError("cannot leave the cgroups' mounts");
  RETURN_IF_ERROR(MountOn("/sys/fs/cgroup", "tmpfs", "mode=755"));
  for (const container::CgroupMount& mount : mounts) {
    if (!mount.v2) RETURN_IF_ERROR(MountOn(mount.top, "cgroup", absl::StrJoin(mount.controllers, ",")));
  }
  return absl::OkStatus();
}

OciRuntime::OciRuntime(fs::path program, fs::path image) : program_(std::move(program)), image_(std::move(image)) {
  ::chmod(folder_.path().c_str(), 0755);
  // The runtime's own state goes to memory, as it does under /run.
  MountOn(folder_.path(), "tmpfs", "mode=755").IgnoreError();
}

OciRuntime::~OciRuntime() {
  if (live_) Call({"delete", "--force", *live_}).IgnoreError();
  ::umount2(folder_.path().c_str(), MNT_DETACH);
}

absl::Status OciRuntime::Call(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), {program_, "--root", folder_.path() / "state"});
  const fs::path log_path = folder_.path() / "log";
  const UniqueFd log(::open(log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  ASSIGN_OR_RETURN(Subprocess runtime,
                   Subprocess::Spawn({.argv = std::move(arguments), .stdout_fd = log.get(), .stderr_fd = log.get()}));
  if (runtime.Wait() == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(program_.filename().string(), " failed: ", ReadFile(log_path).value_or("")));
}

absl::StatusOr<std::string> OciRuntime::MakeBundle(const std::vector<std::string>& argv) {
  static const auto* const calls = new std::string(AllowedCalls());
  std::string id = absl::StrCat(folder_.path().filename().string(), "-", ++bundles_);
  const fs::path bundle = folder_.path() / id;
  RETURN_IF_ERROR(MountOn(bundle, "tmpfs", "mode=755,size=1g,nr_inodes=65536"));
  for (const char* folder : {"upper", "work"}) RETURN_IF_ERROR(CreateFolders(bundle / folder));
  if (::chown((bundle / "upper").c_str(), kSandboxUser, kSandboxUser) != 0)
    return ErrnoError("cannot hand over the writable layer");
  RETURN_IF_ERROR(MountOn(bundle / "root", "overlay",
                          absl::StrCat("lowerdir=", image_.string(), ",upperdir=", bundle.string(),
                                       "/upper,workdir=", bundle.string(), "/work")));
  std::ofstream(bundle / "config.json") << absl::StrReplaceAll(
      kConfig, {{"@ARGV", DumpJson(Json(argv))}, {"@ID", id}, {"@CALLS", *calls}});
  return id;
}

void OciRuntime::RemoveBundle(const std::string& id) const {
  ::umount2((folder_.path() / id).c_str(), MNT_DETACH);
  ::rmdir((folder_.path() / id).c_str());
}

absl::Status OciRuntime::RunOnce(const std::vector<std::string>& argv) {
  ASSIGN_OR_RETURN(const std::string id, MakeBundle(argv));
  absl::Status status = Call({"run", "--bundle", folder_.path() / id, id});
  RemoveBundle(id);
  return status;
}

absl::Status OciRuntime::Exec(const std::vector<std::string>& argv) {
  if (!live_) {
    ASSIGN_OR_RETURN(live_, MakeBundle({"sleep", "3600"}));
    RETURN_IF_ERROR(Call({"run", "--detach", "--bundle", folder_.path() / *live_, *live_}));
  }
  std::vector<std::string> arguments = {"exec", *live_};
  arguments.insert(arguments.end(), argv.begin(), argv.end());
  return Call(std::move(arguments));
}

}  // namespace baton
