#include "sandbox/guest/watch/call_trap.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <vector>

namespace baton::guest {
namespace {

// The pinned kernel headers predate all of these.
struct Notification {
  uint64_t id;
  uint32_t thread;
  uint32_t flags;
  seccomp_data data;
};
struct Response {
  uint64_t id;
  int64_t value;
  int32_t error;
  uint32_t flags;
};
struct NewFile {
  uint64_t id;
  uint32_t flags;
  uint32_t ours;
  uint32_t theirs;
  uint32_t their_flags;
};
constexpr uint32_t kNotify = 0x7fc00000;
constexpr unsigned kNewListener = 1 << 3;
constexpr unsigned kOnlyKillableOnceReceived = 1 << 5;  // Linux 5.19.
constexpr uint32_t kContinue = 1;
constexpr unsigned long kWakeOnSameCore = 1;  // Linux 6.6.
constexpr unsigned long kReceive = _IOWR('!', 0, Notification);
constexpr unsigned long kRespond = _IOWR('!', 1, Response);
constexpr unsigned long kCheckId = _IOW('!', 2, uint64_t);
constexpr unsigned long kAddFile = _IOW('!', 3, NewFile);
constexpr unsigned long kSetFlags = _IOW('!', 4, uint64_t);

sock_filter Load(size_t offset) { return {BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)}; }
sock_filter LoadLowHalf(int argument) { return Load(offsetof(seccomp_data, args) + argument * sizeof(uint64_t)); }
sock_filter LoadHighHalf(int argument) { return Load(LoadLowHalf(argument).k + sizeof(uint32_t)); }
sock_filter Return(uint32_t action) { return {BPF_RET | BPF_K, 0, 0, action}; }
sock_filter SkipUnless(int test, uint32_t value, size_t count) {
  return {static_cast<uint16_t>(BPF_JMP | test | BPF_K), 0, static_cast<uint8_t>(count), value};
}

std::vector<sock_filter> CompileRule(const TrapRule& rule) {
  // The high halves of the addresses that x86-64 gives to mmap, and above them to the main stack.
  constexpr uint32_t kFirstMapped = 0x7000;
  constexpr uint32_t kFirstOfStack = 0x7ffb;
  const sock_filter allow = Return(SECCOMP_RET_ALLOW);
  const sock_filter hold = Return(kNotify);
  if (rule.when == TrapRule::When::kAlways) return {hold};
  if (rule.when == TrapRule::When::kNonZero)
    return {LoadLowHalf(rule.argument), SkipUnless(BPF_JEQ, 0, 1), allow, hold};
  return {LoadHighHalf(rule.argument), SkipUnless(BPF_JGE, kFirstMapped, 1), SkipUnless(BPF_JGE, kFirstOfStack, 1),
          hold, allow};
}

// It need not check the architecture: the filter that every sandbox inherits kills a caller of any other.
std::vector<sock_filter> CompileTrap(std::span<const TrapRule> rules, pid_t server) {
  std::vector<sock_filter> program = {Load(offsetof(seccomp_data, nr))};
  const auto add_case = [&](int call, const std::vector<sock_filter>& body) {
    program.push_back(SkipUnless(BPF_JEQ, call, body.size()));
    program.insert(program.end(), body.begin(), body.end());
  };
  for (const TrapRule& rule : rules) add_case(rule.call, CompileRule(rule));
  add_case(SYS_prlimit64, {LoadLowHalf(0), SkipUnless(BPF_JEQ, server, 1), Return(SECCOMP_RET_ERRNO | EPERM)});
  program.push_back(Return(SECCOMP_RET_ALLOW));
  return program;
}

}  // namespace

std::optional<CallTrap> CallTrap::Install(std::span<const TrapRule> rules, pid_t server) {
  std::vector<sock_filter> program = CompileTrap(rules, server);
  const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
  long listener = ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, kNewListener | kOnlyKillableOnceReceived, &filter);
  if (listener < 0 && errno == EINVAL)
    listener = ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, kNewListener, &filter);
  if (listener < 0) return std::nullopt;
  ::ioctl(static_cast<int>(listener), kSetFlags, kWakeOnSameCore);  // Only for speed.
  return CallTrap(UniqueFd(static_cast<int>(listener)));
}

HeldCall CallTrap::Await() const {
  Notification notification{};
  while (::ioctl(listener_.get(), kReceive, &notification) != 0) {
    // ENOENT: a signal took the call back. After anything else, every process would wait for us for ever.
    if (errno != ENOENT && errno != EINTR) ::_exit(EXIT_FAILURE);
  }
  HeldCall call{notification.id, static_cast<pid_t>(notification.thread), notification.data.nr};
  std::ranges::copy(notification.data.args, call.arguments.begin());
  return call;
}

void CallTrap::Release(const HeldCall& call, int error) const {
  Response response{.id = call.id, .error = -error, .flags = error == 0 ? kContinue : 0};
  TEMP_FAILURE_RETRY(::ioctl(listener_.get(), kRespond, &response));
}

void CallTrap::Answer(const HeldCall& call, int64_t value) const {
  Response response{.id = call.id, .value = value};
  TEMP_FAILURE_RETRY(::ioctl(listener_.get(), kRespond, &response));
}

void CallTrap::AnswerWithFile(const HeldCall& call, int fd, bool close_on_exec) const {
  NewFile file{.id = call.id, .ours = static_cast<uint32_t>(fd), .their_flags = close_on_exec ? O_CLOEXEC : 0U};
  const int theirs = ::ioctl(listener_.get(), kAddFile, &file);
  if (theirs < 0) return Release(call, errno);
  Answer(call, theirs);
}

bool CallTrap::IsStillHeld(const HeldCall& call) const { return ::ioctl(listener_.get(), kCheckId, &call.id) == 0; }

}  // namespace baton::guest
