#include "sandbox/container/confine.h"

#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "sandbox/container/kernel.h"
#include "sandbox/container/steps.h"
#include "sandbox/guest/guest.h"
#include "sandbox/guest/one_user.h"
#include "sandbox/guest/relay.h"

namespace baton::container {
namespace {

constexpr unsigned long kInert = MS_NOSUID | MS_NODEV | MS_NOEXEC;

// They describe the host or act on it. /sys is not mounted at all.
constexpr const char* kMaskedFiles[] = {
    "proc/kallsyms",   "proc/kcore",         "proc/keys",        "proc/kpagecgroup",   "proc/kpagecount",
    "proc/kpageflags", "proc/latency_stats", "proc/sched_debug", "proc/sysrq-trigger", "proc/timer_list",
};
constexpr const char* kMaskedFolders[] = {"proc/acpi", "proc/asound", "proc/bus", "proc/fs", "proc/irq", "proc/scsi"};

void MakeDevices(const Steps& steps) {
  for (const char* device : {"/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"}) {
    steps.Must(::mknod(device + 1, S_IFREG, 0), "create ", device);
    steps.Bind(device, device + 1);
  }
  steps.MakeFolder("dev/pts");
  steps.MakeFolder("dev/shm");
  for (const auto& [target, link] : {std::pair{"/proc/self/fd", "dev/fd"},
                                     {"/proc/self/fd/0", "dev/stdin"},
                                     {"/proc/self/fd/1", "dev/stdout"},
                                     {"/proc/self/fd/2", "dev/stderr"},
                                     {"pts/ptmx", "dev/ptmx"}}) {
    steps.Must(::symlink(target, link), "create ", link);
  }
}

// Outside /dev, which every container sees. Root makes a device of its own, since its containers' user may not open the
// host's. Without it, machines are emulated.
void KeepKvm() {
  struct stat kvm{};
  if (::stat("/dev/kvm", &kvm) != 0 || ::mkdir("kvm", 0755) != 0) return;
  ::mount("tmpfs", "kvm", "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=755");
  if (::mknod("kvm/kvm", S_IFCHR | 0666, kvm.st_rdev) == 0) return;
  ::mknod("kvm/kvm", S_IFREG, 0);
  ::mount("/dev/kvm", "kvm/kvm", nullptr, MS_BIND, nullptr);
}

void MountQemusDevices(const Steps& steps) {
  for (const auto& [source, device] :
       {std::pair{"/dev/null", "dev/null"}, {"/dev/urandom", "dev/urandom"}, {"/kvm/kvm", "dev/kvm"}}) {
    if (::access(source, F_OK) != 0) continue;
    steps.Must(::mknod(device, S_IFREG, 0), "create ", device);
    steps.Bind(source, device);
  }
}

// Leaves the working directory at the new root, and returns the writable layer.
UniqueFd MountOverlay(const Steps& steps, const Spawn& request, std::vector<UniqueFd> layers) {
  steps.Mount(
      "tmpfs", "/scratch", MS_NOSUID | MS_NODEV,
      "mode=755,size=" + std::to_string(request.disk_bytes) + ",nr_inodes=" + std::to_string(request.disk_files));
  steps.Must(::chdir("/scratch"), "enter the writable layer");
  // Folders of the upper layer hide whatever the image has in their place, so no mount point can be a link.
  for (const char* folder : {"root", "work", "upper", "upper/dev", "upper/proc", "upper/workspace"}) {
    steps.MakeFolder(folder);
  }
  for (const char* folder : {"shm", "upper/tmp"}) steps.MakeFolder(folder, 01777);
  UniqueFd layer(steps.Must(::open("upper", O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open the writable layer"));
  std::string top_first;
  for (size_t index = layers.size(); index-- > 0;) {
    const std::string folder = std::to_string(index);
    steps.MakeFolder(folder.c_str());
    steps.Must(kernel::AttachMount(layers[index].get(), folder.c_str()), "mount a layer of the image");
    top_first += index > 0 ? folder + ":" : folder;
  }
  // Access times tell the change recorder which files may have been written through mmap.
  steps.Mount("overlay", "root", MS_NOSUID | MS_NODEV | MS_STRICTATIME,
              "userxattr,upperdir=upper,workdir=work,lowerdir=" + top_first);
  steps.Must(::chdir("root"), "enter the root");
  return layer;
}

void Mask(const Steps& steps, const char* cover, const char* path) {
  if (::mount(cover, path, nullptr, MS_BIND, nullptr) != 0 && errno != ENOENT) steps.Must(-1, "mask /", path);
}

void MountProcAndDev(const Steps& steps, const Spawn& request) {
  steps.Mount("proc", "proc", kInert, "");
  for (const char* file : kMaskedFiles) Mask(steps, "/dev/null", file);
  for (const char* folder : kMaskedFolders) Mask(steps, "/dev/pts", folder);
  steps.Bind("proc/sys", "proc/sys");
  steps.Bind("proc/sys", "proc/sys", MS_REMOUNT | MS_RDONLY | kInert);
  if (request.with_kvm) return MountQemusDevices(steps);
  steps.Bind("/dev", "dev", MS_REC);
  steps.Bind("/scratch/shm", "dev/shm");
  steps.Mount("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,max=16");
}

void SetUpNetwork(const Steps& steps) {
  constexpr std::string_view kHostName = "sandbox";
  steps.Must(::sethostname(kHostName.data(), kHostName.size()), "set the host name");
  const UniqueFd socket(steps.Must(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket"));
  ifreq loopback{.ifr_ifrn = {.ifrn_name = "lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
  steps.Must(::ioctl(socket.get(), SIOCSIFFLAGS, &loopback), "bring up the loopback interface");
}

// Each is a wish that older or smaller kernels cannot grant.
void SetSharing(const Spawn& request) {
  constexpr int kSetMemoryMerge = 67;
  if (request.merge_pages) ::prctl(kSetMemoryMerge, 1, 0, 0, 0);
  constexpr int kCoreScheduling = 62;
  constexpr int kCreateCookie = 1;
  constexpr int kOfThreadGroup = 1;
  if (request.own_cores) ::prctl(kCoreScheduling, kCreateCookie, 0, kOfThreadGroup, 0);
  // Leaving this policy takes an RLIMIT_NICE above the 0 that sandboxes have.
  const sched_param no_priority{};
  if (request.best_effort) ::sched_setscheduler(0, SCHED_IDLE, &no_priority);
}

void Lower(const Steps& steps, int resource, rlim_t value) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, value);
  steps.Must(::setrlimit(resource, &limit), "set a resource limit");
}

void SetResourceLimits(const Steps& steps, const Spawn& request) {
  Lower(steps, RLIMIT_CORE, 1);  // Unlike 0, this also keeps dumps from the host's core_pattern program.
  Lower(steps, RLIMIT_NOFILE, 4096);
  Lower(steps, RLIMIT_NICE, 0);
  Lower(steps, RLIMIT_RTPRIO, 0);
  if (request.max_processes > 0) Lower(steps, RLIMIT_NPROC, request.max_processes);
  if (request.max_data_bytes > 0) Lower(steps, RLIMIT_DATA, request.max_data_bytes);
}

// With an empty bounding set, every program starts with no capability. The guest keeps the two that let it write files
// whatever their modes, and the one that lets it read the calls of a process that has made itself undumpable. Having
// more than the agent is also one more reason why it cannot be traced. For the relay it keeps two more, with which it
// binds a socket to any address and port.
void DropPrivileges(const Steps& steps, bool with_network) {
  int capability = 0;
  while (::prctl(PR_CAPBSET_DROP, capability) == 0) ++capability;
  if (errno != EINVAL || capability == 0) steps.Must(-1, "empty the capability bounding set");
  constexpr uint32_t kKept = 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_SYS_PTRACE;
  const uint32_t kept = kKept | (with_network ? 1U << CAP_NET_ADMIN | 1U << CAP_NET_BIND_SERVICE : 0);
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[2] = {{.effective = kept, .permitted = kept}};
  steps.Must(::syscall(SYS_capset, &header, sets), "drop capabilities");
  steps.Must(::prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
}

}  // namespace

void EnterSpawnerRoot(wire::Channel& node) {
  const Steps steps(node);
  ::umask(0);
  steps.Must(::unshare(CLONE_NEWNS), "create a mount namespace");
  steps.Must(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
  steps.Mount("tmpfs", "/tmp", kInert, "mode=755");
  steps.Must(::chdir("/tmp"), "enter /tmp");
  for (const char* folder : {"dev", "proc", "scratch"}) steps.MakeFolder(folder);
  // The kernel lets a user namespace mount proc only while it can see a whole one.
  steps.Bind("/proc", "proc", MS_REC);
  steps.Mount("tmpfs", "dev", kInert, "mode=755");
  MakeDevices(steps);
  steps.Must(::mount(nullptr, "dev", nullptr, MS_REMOUNT | MS_RDONLY | kInert, nullptr), "make /dev read-only");
  KeepKvm();
  steps.PivotHere();
}

void BecomeGuest(wire::Channel node, const Spawn& request, std::vector<UniqueFd> fds, const std::string& final_filter) {
  const Steps steps(node);
  std::vector<UniqueFd> layers;
  while (std::ssize(layers) < request.layers) layers.push_back(wire::TakeFirst(fds));
  // Moving oneself, as "0", avoids a lock that costs milliseconds.
  for (const UniqueFd& tasks : fds) steps.Must(::write(tasks.get(), "0", 1), "join a cgroup");
  fds.clear();
  steps.Must(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
  // Before our user changes, after which this file belongs to host root.
  UniqueFd oom_score(steps.Must(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), "open oom_score_adj"));
  steps.Must(::setresgid(0, 0, 0), "become the sandbox's group");
  steps.Must(::setresuid(0, 0, 0), "become the sandbox's root");

  UniqueFd layer = MountOverlay(steps, request, std::move(layers));
  MountProcAndDev(steps, request);
  steps.PivotHere();
  ::umask(022);
  SetUpNetwork(steps);
  if (request.with_network && !guest::PrepareNetwork()) steps.Must(-1, "prepare the network");
  guest::AdaptImageToOneUser();
  SetResourceLimits(steps, request);
  SetSharing(request);
  DropPrivileges(steps, request.with_network);
  steps.InstallFilter(final_filter);

  UniqueFd self(steps.Must(kernel::OpenProcess(1), "open a pidfd"));
  const bool answered = node.Send(guest::Done{}, std::array{self.get(), layer.get()});
  self.Reset();
  if (answered) guest::Serve(std::move(node), std::move(oom_score), std::move(layer));
  ::_exit(EXIT_SUCCESS);
}

}  // namespace baton::container
