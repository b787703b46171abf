// baton-floor IMAGE CGROUP...: the bare system calls of a sandbox's life, with no daemon, guest or RPC. Its standard
// output is a socket, on which it first receives the seccomp programs. For each further frame it runs /bin/true in a
// new sandbox, and answers. Each CGROUP is a parent for the sandbox's own.
#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <span>

#include "sandbox/container/kernel.h"
#include "sandbox/container/spawn_protocol.h"
#include "sandbox/container/steps.h"

namespace baton::container {
namespace {

constexpr int kNobody = 65534;

void WriteIfThere(const std::string& path, std::string_view text) {
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (file.valid()) guest::WriteBytes(file.get(), text);
}

void BuildRoot(const Steps& steps) {
  steps.Mount("tmpfs", "/tmp/scratch", MS_NOSUID | MS_NODEV, "size=1g,nr_inodes=65536");
  steps.Must(::chdir("/tmp/scratch"), "enter the writable layer");
  for (const char* folder : {"root", "work", "upper"}) steps.MakeFolder(folder);
  steps.Mount("overlay", "root", MS_NOSUID | MS_NODEV, "userxattr,upperdir=upper,workdir=work,lowerdir=/tmp/image");
  steps.Must(::chdir("root"), "enter the root");
  steps.Mount("proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, "");
  for (const char* file : {"proc/kallsyms", "proc/kcore", "proc/keys", "proc/sysrq-trigger", "proc/timer_list"}) {
    ::mount("/dev/null", file, nullptr, MS_BIND, nullptr);
  }
  steps.Bind("proc/sys", "proc/sys");
  steps.Bind("proc/sys", "proc/sys", MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC);
  steps.Mount("tmpfs", "dev", MS_NOSUID, "");
  for (const char* device : {"/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"}) {
    steps.Must(::mknod(device + 1, S_IFREG, 0), "create ", device);
    steps.Bind(device, device + 1);
  }
  steps.MakeFolder("dev/pts");
  steps.Mount("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance");
  steps.PivotHere();
}

[[noreturn]] void RunTrue(const Steps& steps, std::span<const std::string> cgroups, const std::string& filter) {
  for (const std::string& cgroup : cgroups) WriteIfThere(cgroup + "/tasks", "0");
  steps.Must(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
  steps.Must(::setresgid(0, 0, 0) | ::setresuid(0, 0, 0), "become the sandbox's root");
  BuildRoot(steps);
  ifreq loopback{.ifr_ifrn = {.ifrn_name = "lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
  steps.Must(::ioctl(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback), "bring up loopback");
  for (int capability = 0; ::prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
  steps.InstallFilter(filter);
  steps.Must(::execl("/bin/true", "true", nullptr), "run /bin/true");
  ::_exit(EXIT_FAILURE);
}

bool LiveOnce(const Steps& steps, std::span<const std::string> cgroups, const std::string& filter) {
  UniqueFd v2;
  for (const std::string& cgroup : cgroups) {
    steps.MakeFolder(cgroup.c_str());
    for (const char* file : {"/memory.limit_in_bytes", "/memory.memsw.limit_in_bytes", "/memory.max"})
      WriteIfThere(cgroup + file, "2147483648");
    WriteIfThere(cgroup + "/pids.max", "512");
    if (::access((cgroup + "/tasks").c_str(), F_OK) != 0) v2.Reset(::open(cgroup.c_str(), O_RDONLY | O_CLOEXEC));
  }
  int ends[2];
  steps.Must(::pipe2(ends, O_CLOEXEC), "create a pipe");
  const UniqueFd mapped(ends[0]);
  const UniqueFd announce_mapped(ends[1]);
  const pid_t child = steps.Must(
      kernel::Clone(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS, v2.get()),
      "clone");
  if (char byte = 0; child == 0 && ::read(mapped.get(), &byte, 1) == 1) RunTrue(steps, cgroups, filter);
  steps.Must(kernel::MapIds(child, 0, 0, kNobody) && guest::WriteBytes(announce_mapped.get(), "!") ? 0 : -1,
             "map the user");
  int status = 0;
  ::waitpid(child, &status, 0);
  for (const std::string& cgroup : cgroups) {
    while (::rmdir(cgroup.c_str()) != 0 && errno == EBUSY) ::sched_yield();
  }
  return status == 0;
}

int Main(std::span<char*> arguments) {
  wire::Channel bench{UniqueFd(::dup3(STDOUT_FILENO, STDERR_FILENO + 1, O_CLOEXEC))};
  const Steps steps(bench);
  const std::optional<wire::Frame> first = bench.Receive();
  const std::optional<Prepare> setup = first ? first->As<Prepare>() : std::nullopt;
  if (!setup || arguments.size() < 2) return EXIT_FAILURE;
  std::vector<std::string> cgroups;
  for (const char* parent : arguments.subspan(2))
    cgroups.push_back(std::string(parent) + "/floor-" + std::to_string(::getpid()));
  steps.Must(::unshare(CLONE_NEWNS) | ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr),
             "create a mount namespace");
  steps.Must(::chdir(arguments[1]), "enter the image");
  steps.Mount("tmpfs", "/tmp", 0, "");
  for (const char* folder : {"/tmp/image", "/tmp/scratch"}) steps.MakeFolder(folder);
  steps.Bind(".", "/tmp/image");
  steps.Must(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  steps.InstallFilter(setup->shared_filter);
  while (bench.Receive())
    bench.Send(guest::Done{LiveOnce(steps, cgroups, setup->final_filter) ? "" : "/bin/true failed"});
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace baton::container

int main(int argc, char** argv) { return baton::container::Main({argv, argv + argc}); }
