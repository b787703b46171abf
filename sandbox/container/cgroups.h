// Limiting and freezing sandboxes with cgroups: v1, v2, or a mix.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "sandbox/container/cgroup_mounts.h"

namespace baton::container {

struct Limits {
  int64_t memory_bytes = 0;
  int64_t disk_bytes = 0;
  int64_t pids = 0;
  double cpus = 0;  // 0: no limit.
};

enum Controller { kMemory, kPids, kCpu, kFreezer, kControllerCount };

struct CgroupFolder {
  std::filesystem::path path;
  bool v2 = false;

  bool operator==(const CgroupFolder&) const = default;
};

// Where each controller is, if anywhere. Several may share a folder.
using ControllerFolders = std::array<std::optional<CgroupFolder>, kControllerCount>;

struct CgroupSetting {
  Controller controller;
  std::string file;
  std::string value;
  bool optional = false;  // The kernel may lack the file.
};

// What to write, in order, to enforce `limits` with the controllers that there are.
std::vector<CgroupSetting> SettingsFor(const Limits& limits, const ControllerFolders& folders);

// One sandbox's cgroups, removed on destruction.
class Cgroup {
 public:
  Cgroup() = default;
  Cgroup(const Cgroup&) = delete;
  Cgroup& operator=(const Cgroup&) = delete;
  ~Cgroup();

  struct Entrances {
    UniqueFd v2_folder;  // Invalid if there is none.
    std::vector<UniqueFd> v1_tasks;
  };
  absl::StatusOr<Entrances> OpenEntrances() const;

  bool can_freeze() const { return folders_[kFreezer].has_value(); }
  // Returns once no process runs, or after two seconds if one is stuck in the kernel.
  absl::Status Freeze() const;
  absl::Status Thaw() const;

  // How many processes the kernel has killed for want of memory.
  int64_t OutOfMemoryKills() const;

 private:
  friend class CgroupTree;

  ControllerFolders folders_;
  std::vector<CgroupFolder> created_;
};

// The folders, one in each hierarchy, that hold one process's sandboxes. They are locked while it lives, so those of a
// process that was killed can be told apart, and are removed by the next. Thread-safe.
class CgroupTree {
 public:
  // Takes whatever controllers this user may use, which may be none. Unless `record` is empty, that file lists the
  // folders, so that a successor finds them even if it starts in another cgroup.
  explicit CgroupTree(std::filesystem::path record);
  CgroupTree(const CgroupTree&) = delete;
  CgroupTree& operator=(const CgroupTree&) = delete;
  ~CgroupTree();

  bool Has(Controller controller) const { return folders_[controller].has_value(); }

  absl::StatusOr<std::unique_ptr<Cgroup>> Create(const Limits& limits);

 private:
  std::optional<CgroupFolder> MakeFolder(const std::filesystem::path& parent, bool v2);
  void UseV1(const CgroupMount& mount);
  void UseV2(const CgroupMount& mount);

  std::filesystem::path record_;
  ControllerFolders folders_;
  std::vector<std::pair<std::filesystem::path, UniqueFd>> locked_;
  std::atomic<uint64_t> next_name_ = 0;
};

}  // namespace baton::container
