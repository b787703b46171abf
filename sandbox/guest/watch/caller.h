// A thread whose system call is being held: its memory, and what /proc says of it.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/unique_fd.h"

namespace baton::guest {

class Caller {
 public:
  explicit Caller(pid_t thread) : thread_(thread) {}

  pid_t thread() const { return thread_; }
  pid_t Process() const;
  std::string Program() const;  // Empty if unknown.

  // Links in /proc, relative to ProcFolder: to one of its descriptors, or its working directory for AT_FDCWD; and to
  // its program.
  std::string LinkTo(int fd) const;
  std::string LinkToProgram() const { return Entry("exe"); }

  bool Read(uint64_t address, void* bytes, size_t size);
  bool Write(uint64_t address, std::string_view bytes);  // For a confined guest, after a Read.
  // Cut short at `limit`.
  std::optional<std::string> ReadString(uint64_t address, size_t limit);
  // The start of an argv.
  std::vector<std::string> ReadArguments(uint64_t address);

  // The errno of the last read that failed, or 0.
  int read_error() const { return read_error_; }

 private:
  std::string Entry(const std::string& name) const;
  ssize_t ReadThroughProc(uint64_t address, void* bytes, size_t size);

  pid_t thread_;
  UniqueFd memory_;
  int read_error_ = 0;
};

}  // namespace baton::guest
