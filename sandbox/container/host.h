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
#include "sandbox/container/cgroup_tree.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/container/container.h"
#include "sandbox/container/spawn_protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::container {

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

  // `image` is the folder of its root file system. `with_freezer` is granted where the machine has one.
  absl::StatusOr<std::unique_ptr<Container>> Start(const std::filesystem::path& image, const Limits& limits,
                                                   bool with_freezer);

  CgroupTree& cgroups() { return cgroups_; }

  std::vector<Shortcoming> Shortcomings() const;

 private:
  struct Spawner {
    Subprocess process;
    wire::Channel channel;
    std::map<std::filesystem::path, int64_t> images;
  };

  Host(UniqueFd program, Prepare setup, const std::filesystem::path& cgroup_record)
      : program_(std::move(program)), setup_(std::move(setup)), cgroups_(cgroup_record) {}

  absl::StatusOr<std::unique_ptr<Container>> TryStart(const std::filesystem::path& image, const Limits& limits,
                                                      bool with_freezer);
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
