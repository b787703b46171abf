// Holding system calls until another thread has looked at them, by seccomp's user notification.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "base/unique_fd.h"

namespace baton::guest {

struct TrapRule {
  enum class When {
    kAlways,
    kNonZero,    // The argument is an int other than 0.
    kNotMapped,  // It points into the program, its brk heap or its main stack, as opposed to memory from mmap.
  };
  int call = 0;
  When when = When::kAlways;
  int argument = 0;
};

struct HeldCall {
  uint64_t id = 0;
  pid_t thread = 0;
  int number = 0;
  std::array<uint64_t, 6> arguments{};
};

class CallTrap {
 public:
  // Binds the calling thread and all its descendants for good, and the kernel gives none of them a trap of its own.
  // `server` is the thread that will answer, which they may then not use to change this process's resource limits.
  // Empty, with errno set, on failure.
  static std::optional<CallTrap> Install(std::span<const TrapRule> rules, pid_t server);

  HeldCall Await() const;

  // Lets the call run, or fails it with `error` if that is not 0.
  void Release(const HeldCall& call, int error) const;

  // Each ends the call without running it: it returns `value`, or a descriptor of the caller's for our `fd`.
  void Answer(const HeldCall& call, int64_t value) const;
  void AnswerWithFile(const HeldCall& call, int fd, bool close_on_exec) const;

  // False once the caller has been killed, or a signal has taken the call back.
  bool IsStillHeld(const HeldCall& call) const;

 private:
  explicit CallTrap(UniqueFd listener) : listener_(std::move(listener)) {}

  UniqueFd listener_;
};

}  // namespace baton::guest
