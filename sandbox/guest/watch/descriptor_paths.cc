#include "sandbox/guest/watch/descriptor_paths.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <charconv>
#include <string>

#include "base/unique_fd.h"
#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/files.h"
#include "sandbox/guest/watch/witness.h"

namespace baton::guest {
namespace {

constexpr TrapRule kDescriptorPathCalls[] = {{SYS_openat}, {SYS_open}, {SYS_readlink}, {SYS_readlinkat}};

// The link in the host's /proc that the path at `address` stands for.
std::optional<std::string> LinkNamedAt(Caller& caller, uint64_t address) {
  constexpr size_t kLongerThanAny = 32;
  const std::string path = caller.ReadString(address, kLongerThanAny).value_or("");
  if (path == "/proc/self/exe") return caller.LinkToProgram();
  const std::optional<int> fd = DescriptorNamedBy(path);
  return fd ? std::optional(caller.LinkTo(*fd)) : std::nullopt;
}

// We act with the agent's user and no capability, so this opens nothing that the caller could not.
bool AnswerOpen(const CallTrap& trap, const HeldCall& call, Caller& caller, uint64_t address, uint64_t flags) {
  if ((flags & (O_EXCL | O_NOFOLLOW | O_PATH)) != 0) return false;
  const std::optional<std::string> link = LinkNamedAt(caller, address);
  if (!link) return false;
  // Every process waits for this thread, so it must not wait for the other end of a FIFO.
  const int own_flags = static_cast<int>(flags & (O_ACCMODE | O_APPEND | O_TRUNC | O_DIRECTORY));
  const UniqueFd file(::openat(ProcFolder(), link->c_str(), own_flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (file.valid() && ::fcntl(file.get(), F_SETFL, flags & (O_APPEND | O_NONBLOCK)) == 0) {
    trap.AnswerWithFile(call, file.get(), (flags & O_CLOEXEC) != 0);
  } else {
    trap.Release(call, errno);
  }
  return true;
}

bool AnswerReadLink(const CallTrap& trap, const HeldCall& call, Caller& caller, uint64_t address, uint64_t buffer,
                    uint32_t size) {
  const std::optional<std::string> link = LinkNamedAt(caller, address);
  const std::string target = link ? ReadLink(ProcFolder(), *link).substr(0, size) : "";
  if (target.empty() || !trap.IsStillHeld(call) || !caller.Write(buffer, target)) return false;
  trap.Answer(call, std::ssize(target));
  return true;
}

}  // namespace

void ServeDescriptorPaths() {
  if (IsConfined()) Witness::StartWithoutRecording();
}

std::optional<int> DescriptorNamedBy(std::string_view path) {
  if (path == "/dev/stdin") return STDIN_FILENO;
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (!path.starts_with(folder)) continue;
    int fd = -1;
    const auto [end, error] = std::from_chars(path.begin() + folder.size(), path.end(), fd);
    if (end == path.end() && fd >= 0) return fd;
  }
  return std::nullopt;
}

std::span<const TrapRule> DescriptorPathCalls() { return kDescriptorPathCalls; }

bool AnswerDescriptorPath(const CallTrap& trap, const HeldCall& call, Caller& caller) {
  const auto [a, b, c, d, e, f] = call.arguments;
  switch (call.number) {
    case SYS_open:
      return AnswerOpen(trap, call, caller, a, b);
    case SYS_openat:
      return AnswerOpen(trap, call, caller, b, c);
    case SYS_readlink:
      return AnswerReadLink(trap, call, caller, a, b, c);
    case SYS_readlinkat:
      return AnswerReadLink(trap, call, caller, b, c, d);
    default:
      return false;
  }
}

}  // namespace baton::guest
