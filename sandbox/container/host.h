// The container backend, as the node sees it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/subprocess.h"
#include "base/unique_fd.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/container/spawn_protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::container {

// A running container. Destruction kills its processes and frees its mounts and cgroups. It must not outlive its Host.
class Container {
 public:
  Container(std::unique_ptr<Cgroup> cgroup, wire::Channel guest, UniqueFd pidfd, UniqueFd layer)
      : cgroup_(std::move(cgroup)), guest_(std::move(guest)), pidfd_(std::move(pidfd)), layer_(std::move(layer)) {}
  ~Container() { Kill(); }

  wire::Channel& guest() { return guest_; }
  const Cgroup& cgroup() const { return *cgroup_; }
  // The overlay's upper folder. It stays readable after Kill.
  int layer() const { return layer_.get(); }

  // Returns once every process has ended.
  void Kill();

 private:
  std::unique_ptr<Cgroup> cgroup_;
  wire::Channel guest_;
  UniqueFd pidfd_;
  UniqueFd layer_;
};

// A limit that this machine or user cannot enforce.
struct Shortcoming {
  std::string limit;    // "memory", "pids" or "cpu".
  std::string problem;  // Sentences for the user.
  std::string remedy;
};

// Starts containers. Thread-safe.
class Host {
 public:
  // Call it once, before the process has threads: an ordinary user's process moves into a user namespace of its own,
  // where it may mount images and read every file of its sandboxes. See CgroupTree for `cgroup_record`.
  static absl::StatusOr<std::unique_ptr<Host>> Open(const std::filesystem::path& guest_program,
                                                    const std::filesystem::path& cgroup_record);
  ~Host();

  // `image` is the folder of its root file system.
  absl::StatusOr<std::unique_ptr<Container>> Start(const std::filesystem::path& image, const Limits& limits);

  std::vector<Shortcoming> Shortcomings() const;

 private:
  struct Spawner {
    Subprocess process;
    wire::Channel channel;
    std::map<std::filesystem::path, int64_t> images;
  };

  Host(UniqueFd program, Prepare setup, const std::filesystem::path& cgroup_record)
      : program_(std::move(program)), setup_(std::move(setup)), cgroups_(cgroup_record) {}

  absl::Status EnsureSpawner() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StopSpawner() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<int64_t> ImageNumber(const std::filesystem::path& image) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<wire::Channel> RequestContainer(const std::filesystem::path& image, const Limits& limits,
                                                 const Cgroup& cgroup);

  const UniqueFd program_;
  const Prepare setup_;
  CgroupTree cgroups_;
  absl::Mutex mutex_;
  std::optional<Spawner> spawner_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::container
