#include "sandbox/confined/spawner.h"

#include <grp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "sandbox/confined/landlock.h"
#include "sandbox/confined/seat_user.h"
#include "sandbox/confined/spawn_protocol.h"
#include "sandbox/container/kernel.h"
#include "sandbox/container/steps.h"
#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/guest.h"

namespace baton::confined {
namespace {

using container::Steps;

// We were started by a path under /proc/self/fd, which is longer than any of the names.
void SetProcessName(const char* name) {
  ::prctl(PR_SET_NAME, name);
  std::strncpy(program_invocation_name, name, std::strlen(program_invocation_name));
}

void SetLimitsAndSharing(const Steps& steps, const Spawn& request) {
  // Unlike 0, a core size of 1 also keeps dumps from the host's core_pattern program.
  for (const auto& [resource, most] :
       {std::pair{RLIMIT_CORE, 1}, {RLIMIT_NOFILE, 4096}, {RLIMIT_NICE, 0}, {RLIMIT_RTPRIO, 0}}) {
    steps.Must(guest::LowerLimit(resource, most) ? 0 : -1, "set a resource limit");
  }
  // Each is a wish that older or smaller kernels cannot grant.
  constexpr int kSetMemoryMerge = 67;
  if (request.merge_pages) ::prctl(kSetMemoryMerge, 1, 0, 0, 0);
  const sched_param no_priority{};
  if (request.best_effort) ::sched_setscheduler(0, SCHED_IDLE, &no_priority);
}

// The kernel spares only PID 1. A handler, unlike SIG_IGN, is not passed on to the agent's programs.
void SurviveFailedWrites() {
  for (const int signal : {SIGPIPE, SIGXFSZ}) ::signal(signal, [](int) {});
}

[[noreturn]] void BecomeGuest(wire::Channel node, UniqueFd root, const Prepare& setup, const Spawn& request,
                              pid_t warden) {
  const Steps steps(node);
  SetProcessName("baton-guest");
  UniqueFd oom_score(steps.Must(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), "open oom_score_adj"));
  UniqueFd proc(steps.Must(::open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC), "open /proc"));
  steps.Must(::fchdir(root.get()), "enter the root");
  steps.Must(::chroot("."), "change the root");
  ::umask(022);
  SetLimitsAndSharing(steps, request);
  steps.Must(BecomeKeeperOf(request.user) ? 0 : -1, "become the sandbox's user");
  steps.Must(::prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
  steps.Must(::prctl(PR_SET_CHILD_SUBREAPER, 1), "take over orphans");
  // After the change of user, which clears it.
  steps.Must(::prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the warden");
  steps.Must(landlock::Restrict(setup.landlock_version, root.get(), proc.get()) ? 0 : -1, "apply Landlock");
  SurviveFailedWrites();
  guest::DeclareConfined({.agent = static_cast<uid_t>(request.user),
                          .proc = std::move(proc),
                          .max_processes = request.max_processes,
                          .max_data_bytes = request.max_data_bytes,
                          .max_file_bytes = request.max_file_bytes});

  UniqueFd self(steps.Must(kernel::OpenProcess(::getpid()), "open a pidfd"));
  UniqueFd parent(steps.Must(kernel::OpenProcess(warden), "open a pidfd"));
  const bool answered = ::getppid() == warden && node.Send(Started{warden}, std::array{self.get(), parent.get()});
  self.Reset();
  parent.Reset();
  if (answered) guest::Serve(std::move(node), std::move(oom_score), std::move(root));
  ::_exit(EXIT_SUCCESS);
}

// Does what the end of a pid namespace would. It is root until then, and so out of the guest's reach too.
[[noreturn]] void BecomeWarden(wire::Channel node, const Prepare& setup, const Spawn& request,
                               std::vector<UniqueFd> fds) {
  const Steps steps(node);
  SetProcessName("baton-warden");
  ::signal(SIGCHLD, SIG_DFL);
  steps.Must(::prctl(PR_SET_CHILD_SUBREAPER, 1), "take over orphans");
  UniqueFd root = wire::TakeFirst(fds);
  if (fds.empty()) ::_exit(EXIT_FAILURE);
  const pid_t warden = ::getpid();
  const pid_t guest = steps.Must(::fork(), "start a guest");
  if (guest == 0) {
    fds.clear();
    BecomeGuest(std::move(node), std::move(root), setup, request, warden);
  }
  node = wire::Channel(UniqueFd());
  root.Reset();
  TEMP_FAILURE_RETRY(::waitpid(guest, nullptr, 0));
  if (!KillEveryProcessOf(request.user)) ::_exit(EXIT_FAILURE);
  while (TEMP_FAILURE_RETRY(::waitpid(-1, nullptr, __WALL)) > 0) {
  }
  ::_exit(::ftruncate(fds.front().get(), 0) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

// Nothing that our ancestors left open, ignored or granted may reach a sandbox.
void DropInheritance(const Steps& steps, int socket) {
  steps.Must(kernel::CloseFrom(socket + 1), "close descriptors (Linux 5.11 or later is needed)");
  for (int fd = STDOUT_FILENO; fd < socket; ++fd) ::dup2(STDIN_FILENO, fd);
  for (int signal = 1; signal < NSIG; ++signal) ::signal(signal, SIG_DFL);
  ::clearenv();
  steps.Must(::chdir("/"), "enter /");
  steps.Must(::setgroups(0, nullptr), "leave root's groups");
}

}  // namespace

int RunSpawner() {
  SetProcessName("baton-spawner");
  wire::Channel node{UniqueFd(::dup3(STDOUT_FILENO, STDERR_FILENO + 1, O_CLOEXEC))};
  const Steps steps(node);
  std::optional<wire::Frame> frame = node.Receive();
  const std::optional<Prepare> setup = frame ? frame->As<Prepare>() : std::nullopt;
  if (!setup) return EXIT_FAILURE;
  DropInheritance(steps, node.fd());
  steps.Must(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  steps.InstallFilter(setup->filter);
  ::signal(SIGCHLD, SIG_IGN);  // The kernel reaps the wardens; the node watches them through pidfds.
  node.Send(guest::Done{});

  for (; (frame = node.Receive()); frame.reset()) {
    const std::optional<Spawn> request = frame->As<Spawn>();
    if (!request) continue;
    wire::Channel asker(wire::TakeFirst(frame->fds));
    const pid_t pid = ::fork();
    if (pid < 0) asker.Send(guest::Done{guest::DescribeErrno("cannot start a warden")});
    if (pid != 0) continue;
    ::close(node.fd());
    BecomeWarden(std::move(asker), *setup, *request, std::move(frame->fds));
  }
  return EXIT_SUCCESS;
}

}  // namespace baton::confined
