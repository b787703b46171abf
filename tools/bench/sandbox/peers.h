// What Baton's sandboxes are timed against. Each does the same work: seven namespaces, limits on memory and processes,
// a seccomp allow-list, /proc and /dev, and an overlay on the image with a capped writable layer. They need root.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/files.h"
#include "base/subprocess.h"
#include "sandbox/guest/wire.h"

namespace baton {

class Floor {
 public:
  static absl::StatusOr<Floor> Start(const fs::path& program, const fs::path& image);

  absl::Status RunTrue();

 private:
  Floor(Subprocess process, wire::Channel channel) : process_(std::move(process)), channel_(std::move(channel)) {}

  Subprocess process_;
  wire::Channel channel_;
};

// Moves this process, which must have no threads, to where the runtimes work and leave nothing behind: a mount
// namespace of its own, and with cgroup v1 a view of only the cgroups below its own, since crun refuses a mix of v1 and
// v2.
absl::Status PrepareForRuntimes();

// crun or runc. Thread-safe.
class OciRuntime {
 public:
  OciRuntime(fs::path program, fs::path image);
  OciRuntime(const OciRuntime&) = delete;
  OciRuntime& operator=(const OciRuntime&) = delete;
  ~OciRuntime();

  // Creates a container, runs `argv` in it and removes it.
  absl::Status RunOnce(const std::vector<std::string>& argv);

  // In a container that the first call starts. Not thread-safe.
  absl::Status Exec(const std::vector<std::string>& argv);

 private:
  absl::StatusOr<std::string> MakeBundle(const std::vector<std::string>& argv);
  void RemoveBundle(const std::string& id) const;
  absl::Status Call(std::vector<std::string> arguments) const;

  const fs::path program_;
  const fs::path image_;
  const ScratchFolder folder_;
  std::atomic<int> bundles_ = 0;
  std::optional<std::string> live_;
};

}  // namespace baton
