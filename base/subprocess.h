// Child processes of the host. Nothing here is for untrusted programs.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/process_handle.h"

namespace baton {

struct SpawnOptions {
  std::vector<std::string> argv;  // argv[0] is looked up on PATH.
  std::filesystem::path folder;   // Working directory; empty inherits ours.
  int stdout_fd = -1;             // -1 inherits ours. Standard input is always /dev/null.
  int stderr_fd = -1;
  // False: the child is killed when the spawning thread ends or the Subprocess is destroyed. True: it lives on.
  bool outlives_parent = false;
};

// A child in a session of its own, so that a terminal's Ctrl-C reaches only us. Not thread-safe.
class Subprocess {
 public:
  static absl::StatusOr<Subprocess> Spawn(const SpawnOptions& options);

  Subprocess(Subprocess&&) = default;
  Subprocess& operator=(Subprocess&&) = delete;
  ~Subprocess();

  pid_t pid() const { return pid_; }

  // Does nothing once the child has been waited for.
  void Signal(int signal);

  // The exit code, or 128 + the signal that ended it. Empty if it still runs after `timeout`.
  std::optional<int> Wait(absl::Duration timeout = absl::InfiniteDuration());

 private:
  Subprocess(pid_t pid, ProcessHandle handle, bool outlives_parent)
      : pid_(pid), handle_(std::move(handle)), outlives_parent_(outlives_parent) {}

  pid_t pid_;
  ProcessHandle handle_;
  bool outlives_parent_;
  std::optional<int> exit_code_;
};

struct CapturedOutput {
  int exit_code = 0;
  std::string output;
};

// Runs to the end, collecting standard output. OutOfRange, and the child is killed, beyond `max_bytes`.
absl::StatusOr<CapturedOutput> RunAndCapture(SpawnOptions options, uint64_t max_bytes = uint64_t{4} << 30);

}  // namespace baton
