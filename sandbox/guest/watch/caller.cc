#include "sandbox/guest/watch/caller.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/files.h"

namespace baton::guest {

std::string Caller::Entry(const std::string& name) const { return ProcPath(std::to_string(thread_) + '/' + name); }

pid_t Caller::Process() const {
  constexpr std::string_view kField = "\nTgid:";
  const std::string status = ReadKernelText(Entry("status"), ProcFolder());
  const size_t at = status.find(kField);
  return at == std::string::npos ? thread_ : static_cast<pid_t>(std::strtol(&status[at + kField.size()], nullptr, 10));
}

std::string Caller::Program() const { return ReadLink(ProcFolder(), LinkToProgram()); }

std::string Caller::LinkTo(int fd) const { return Entry(fd == AT_FDCWD ? "cwd" : "fd/" + std::to_string(fd)); }

// The kernel judges this by our effective user, which is the agent's, and process_vm_readv by our real one.
ssize_t Caller::ReadThroughProc(uint64_t address, void* bytes, size_t size) {
  if (!memory_.valid()) memory_.Reset(::openat(ProcFolder(), Entry("mem").c_str(), O_RDWR | O_CLOEXEC));
  if (memory_.valid()) return std::max<ssize_t>(0, ::pread(memory_.get(), bytes, size, static_cast<off_t>(address)));
  if (errno == ENOENT) errno = ESRCH;
  return -1;
}

bool Caller::Write(uint64_t address, std::string_view bytes) {
  return ::pwrite(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) == std::ssize(bytes);
}

bool Caller::Read(uint64_t address, void* bytes, size_t size) {
  const iovec ours{bytes, size};
  const iovec theirs{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  const ssize_t count =
      IsConfined() ? ReadThroughProc(address, bytes, size) : ::process_vm_readv(thread_, &ours, 1, &theirs, 1, 0);
  if (count == static_cast<ssize_t>(size)) return true;
  read_error_ = count < 0 ? errno : EFAULT;
  return false;
}

std::optional<std::string> Caller::ReadString(uint64_t address, size_t limit) {
  constexpr size_t kPageBytes = 4096;
  std::string text;
  while (text.size() < limit) {
    char piece[256];
    const uint64_t at = address + text.size();
    // The next page may not be mapped.
    const size_t size = std::min({sizeof piece, limit - text.size(), kPageBytes - at % kPageBytes});
    if (!Read(at, piece, size)) return std::nullopt;
    const size_t length = ::strnlen(piece, size);
    text.append(piece, length);
    if (length < size) break;
  }
  return text;
}

std::vector<std::string> Caller::ReadArguments(uint64_t address) {
  constexpr size_t kMostArguments = 24;
  constexpr size_t kLongestArgument = 256;
  std::vector<std::string> arguments;
  size_t room = 1024;
  for (size_t index = 0; address != 0 && index < kMostArguments && room > 0; ++index) {
    uint64_t word = 0;
    if (!Read(address + index * sizeof word, &word, sizeof word) || word == 0) break;
    arguments.push_back(ReadString(word, std::min(room, kLongestArgument)).value_or(""));
    room -= arguments.back().size();
  }
  return arguments;
}

}  // namespace baton::guest
