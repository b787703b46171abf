#include "sandbox/guest/session/router.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>

#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/session/file_actions.h"
#include "sandbox/guest/session/process_session.h"
#include "sandbox/guest/session/stages.h"

namespace baton::guest::session {
namespace {

void CloseBetween(int first, int last) {
  constexpr int kCloseRange = 436;  // Linux 5.9, and the pinned headers predate it.
  if (first > last || ::syscall(kCloseRange, first, last, 0) == 0) return;
  constexpr int kAboveAnyOfOurs = 4096;
  for (int fd = first; fd <= std::min(last, kAboveAnyOfOurs); ++fd) ::close(fd);
}

// A session follows the agent's links, so it must be able to reach nothing that the agent cannot.
void KeepOnly(std::array<int, 2> kept) {
  std::ranges::sort(kept);
  int next = STDERR_FILENO + 1;
  for (const int fd : kept) {
    CloseBetween(next, fd - 1);
    next = std::max(next, fd + 1);
  }
  CloseBetween(next, INT_MAX);
  if (IsInMachine()) return;
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct none[2] = {};
  if (::syscall(SYS_capset, &header, none) != 0 || ::prctl(PR_SET_DUMPABLE, 0) != 0) ::_exit(EXIT_FAILURE);
}

void ServeRequests(wire::Channel& node, const Surroundings& surroundings) {
  Stages stages(node, surroundings);
  while (const std::optional<wire::Frame> frame = node.Receive()) {
    const std::optional<UseFile> use = frame->As<UseFile>();
    if (!(use ? Perform(*use, node) : stages.Handle(*frame))) return;
  }
}

}  // namespace

pid_t Router::Answer(const wire::Frame& first, wire::Channel& caller) {
  if (first.As<OpenSession>()) return Fork(caller, -1, [&] { ServeRequests(caller, {node_, environment_}); });
  Refresh();
  if (const auto start = first.As<StartProcess>()) return Start(*start, first.body, caller);
  if (const auto reach = first.As<ReachProcess>()) Reach(*reach, caller);
  if (first.As<ListProcesses>()) List(caller);
  return 0;
}

pid_t Router::Fork(wire::Channel& caller, int also_kept, const std::function<void()>& serve) {
  before_session_();
  const pid_t pid = children_.ForkSession();
  if (pid < 0) caller.Send(Failure{Failure::Step::kSession, errno});
  if (pid != 0) return std::max(pid, 0);
  KeepOnly({caller.fd(), also_kept});
  // So that neither a closed pipe nor the agent's `kill -TERM -1` ends it.
  sigset_t all;
  sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  ::setsid();
  ::prctl(PR_SET_NAME, "baton-session");
  serve();
  ::_exit(EXIT_SUCCESS);
}

pid_t Router::Start(const StartProcess& request, const std::string& encoded, wire::Channel& caller) {
  int ends[2] = {-1, -1};
  errno = EMFILE;
  if (entries_.size() >= kMaxProcesses || ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    caller.Send(Failure{Failure::Step::kSession, errno});
    return 0;
  }
  wire::Channel ours{UniqueFd(ends[0])};
  wire::Channel theirs{UniqueFd(ends[1])};
  const pid_t pid = Fork(caller, theirs.fd(),
                         [&] { ServeProcess(request, std::move(caller), std::move(theirs), {node_, environment_}); });
  if (pid != 0) entries_.push_back({std::move(ours), request.tag, encoded});
  return pid;
}

void Router::Refresh() {
  for (Entry& entry : entries_) {
    if (entry.pid == 0) ::recv(entry.session.fd(), &entry.pid, sizeof entry.pid, MSG_DONTWAIT);
  }
  std::erase_if(entries_, [](const Entry& entry) {
    pollfd hung_up{.fd = entry.session.fd(), .events = POLLRDHUP};
    return ::poll(&hung_up, 1, 0) > 0;
  });
}

void Router::Reach(const ReachProcess& request, wire::Channel& caller) {
  const auto entry = std::find_if(entries_.rbegin(), entries_.rend(), [&](const Entry& other) {
    return other.pid != 0 && (request.pid != 0 ? other.pid == request.pid : other.tag == request.tag);
  });
  if (entry == entries_.rend()) {
    caller.Send(Failure{Failure::Step::kFind, ESRCH});
  } else if (!entry->session.Send(Done{}, std::array{caller.fd()}, [](int, short) { return false; })) {
    caller.Send(Failure{Failure::Step::kFind, errno == EPIPE || errno == ECONNRESET ? ESRCH : EBUSY});
  }
}

void Router::List(wire::Channel& caller) {
  for (const Entry& entry : entries_) {
    if (entry.pid == 0) continue;
    if (!caller.Send(Started{entry.pid}) || !caller.SendFrame(StartProcess::kType, entry.request, {}, {})) return;
  }
  caller.Send(Done{});
}

}  // namespace baton::guest::session
