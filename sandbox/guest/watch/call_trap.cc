#include "sandbox/guest/watch/call_trap.h"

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
constexpr uint32_t kNotify = 0x7fc00000;
constexpr unsigned kNewListener = 1 << 3;
constexpr unsigned kOnlyKillableOnceReceived = 1 << 5;  // Linux 5.19.
constexpr uint32_t kContinue = 1;
constexpr unsigned long kWakeOnSameCore = 1;  // Linux 6.6.
constexpr unsigned long kReceive = _IOWR('!', 0, Notification);
constexpr unsigned long kRespond = _IOWR('!', 1, Response);
constexpr unsigned long kSetFlags = _IOW('!', 4, uint64_t);

sock_filter Load(size_t offset) { return {BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)}; }
sock_filter LoadArgument(int index) { return Load(offsetof(seccomp_data, args) + index * sizeof(uint64_t)); }
sock_filter Return(uint32_t action) { return {BPF_RET | BPF_K, 0, 0, action}; }
sock_filter SkipUnless(int test, uint32_t value, uint8_t count) {
  return {static_cast<uint16_t>(BPF_JMP | test | BPF_K), 0, count, value};
}

// It need not check the architecture: the filter that every sandbox inherits kills a caller of any other.
std::vector<sock_filter> CompileTrap(std::span<const TrapRule> rules, pid_t server) {
  const sock_filter allow = Return(SECCOMP_RET_ALLOW);
  const sock_filter hold = Return(kNotify);
  std::vector<sock_filter> program = {
      Load(offsetof(seccomp_data, nr)), SkipUnless(BPF_JEQ, SYS_prlimit64, 4), LoadArgument(0),
      SkipUnless(BPF_JEQ, server, 1),   Return(SECCOMP_RET_ERRNO | EPERM),     allow};
  for (const TrapRule& rule : rules) {
    if (rule.when == TrapRule::When::kAlways) {
      program.insert(program.end(), {SkipUnless(BPF_JEQ, rule.call, 1), hold});
      continue;
    }
    const bool hold_if_set = rule.when == TrapRule::When::kAnyBitSet;
    program.insert(program.end(),
                   {SkipUnless(BPF_JEQ, rule.call, 4), LoadArgument(rule.argument), SkipUnless(BPF_JSET, rule.bits, 1),
                    hold_if_set ? hold : allow, hold_if_set ? allow : hold});
  }
  program.push_back(allow);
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

}  // namespace baton::guest
