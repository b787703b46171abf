#include "sandbox/container/spawner.h"

#include <grp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "sandbox/container/confine.h"
#include "sandbox/container/kernel.h"
#include "sandbox/container/spawn_protocol.h"
#include "sandbox/container/steps.h"

namespace baton::container {
namespace {

constexpr uint64_t kNamespaces =
    CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;

// We were started by a path under /proc/self/fd, which is longer than either name.
void SetProcessName(const char* name) {
  ::prctl(PR_SET_NAME, name);
  std::strncpy(program_invocation_name, name, std::strlen(program_invocation_name));
}

void CloneContainer(const Prepare& setup, const Spawn& request, std::vector<UniqueFd> fds, int spawner_socket) {
  wire::Channel node(wire::TakeFirst(fds));
  UniqueFd cgroup = request.has_cgroup_v2 ? wire::TakeFirst(fds) : UniqueFd();
  int ends[2] = {-1, -1};
  const pid_t pid = ::pipe2(ends, O_CLOEXEC) == 0 ? kernel::Clone(kNamespaces, cgroup.get()) : -1;
  UniqueFd mapped(ends[0]);
  UniqueFd announce_mapped(ends[1]);
  if (pid == 0) {
    SetProcessName("baton-guest");
    ::close(spawner_socket);
    cgroup.Reset();
    announce_mapped.Reset();
    if (char byte = 0; ::read(mapped.get(), &byte, 1) != 1) ::_exit(EXIT_FAILURE);
    mapped.Reset();
    BecomeGuest(std::move(node), request, std::move(fds), setup.final_filter);
  }
  if (pid < 0 || !kernel::MapIds(pid, 0, 0, setup.host_id) || !guest::WriteBytes(announce_mapped.get(), "!")) {
    node.Send(guest::Done{guest::DescribeErrno(pid < 0 ? "cannot create namespaces" : "cannot map the user")});
  }
}

// Nothing that our ancestors left open or ignored may reach a sandbox.
void DropInheritance(const Steps& steps, int socket) {
  steps.Must(kernel::CloseFrom(socket + 1), "close descriptors (Linux 5.11 or later is needed)");
  for (int fd = STDOUT_FILENO; fd < socket; ++fd) ::dup2(STDIN_FILENO, fd);
  for (int signal = 1; signal < NSIG; ++signal) ::signal(signal, SIG_DFL);
  ::clearenv();
}

}  // namespace

int RunSpawner() {
  int type = 0;
  if (socklen_t size = sizeof type; ::getsockopt(STDOUT_FILENO, SOL_SOCKET, SO_TYPE, &type, &size) != 0) {
    std::fputs("baton-guest is started by baton-sandbox; try `baton sandbox run -- COMMAND`\n", stderr);
    return 2;
  }
  SetProcessName("baton-spawner");
  wire::Channel node{UniqueFd(::dup3(STDOUT_FILENO, STDERR_FILENO + 1, O_CLOEXEC))};
  const Steps steps(node);
  std::optional<wire::Frame> frame = node.Receive();
  const std::optional<Prepare> setup = frame ? frame->As<Prepare>() : std::nullopt;
  if (!setup) return EXIT_FAILURE;
  DropInheritance(steps, node.fd());
  // An ordinary user cannot leave its groups.
  if (setup->host_id != 0) steps.Must(::setgroups(0, nullptr), "leave root's groups");
  EnterSpawnerRoot(node);
  steps.Must(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  steps.InstallFilter(setup->shared_filter);
  ::signal(SIGCHLD, SIG_IGN);  // The kernel reaps the guests; the node watches them through pidfds.
  node.Send(guest::Done{});

  while ((frame = node.Receive())) {
    if (const auto request = frame->As<Spawn>()) CloneContainer(*setup, *request, std::move(frame->fds), node.fd());
  }
  return EXIT_SUCCESS;
}

}  // namespace baton::container
