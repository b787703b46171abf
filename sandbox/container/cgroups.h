// Limiting and freezing one sandbox with cgroups: v1, v2, or a mix.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace baton::container {

// The numbers are those of proto::SandboxSpec::CpuClass.
enum class CpuClass : int64_t { kNormal, kBestEffort, kLatencySensitive };

struct Limits {
  int64_t memory_bytes = 0;
  int64_t disk_bytes = 0;
  int64_t pids = 0;
  double cpus = 0;  // 0: no limit.
  CpuClass cpu_class = CpuClass::kNormal;

  auto operator<=>(const Limits&) const = default;
};

// The numbers are stored. Only v2's freezer is used: what v1's has frozen cannot be killed.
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

absl::Status WriteControl(const std::filesystem::path& file, std::string_view value);

// Removes a sandbox's cgroup or an empty tree. It stays busy until its last process has quite gone, which this awaits
// until `deadline` of MonotonicNow.
void RemoveCgroup(const std::filesystem::path& path, absl::Time deadline);

// One sandbox's cgroups, removed on destruction. The freezer holds the agent's processes but not the guest, which so
// can end a frozen sandbox whose node has died. Thread-safe.
class Cgroup {
 public:
  static absl::StatusOr<std::unique_ptr<Cgroup>> Create(ControllerFolders folders, const Limits& limits);

  // Takes over folders that an earlier process has made.
  explicit Cgroup(ControllerFolders folders) : folders_(std::move(folders)) {}
  Cgroup(const Cgroup&) = delete;
  Cgroup& operator=(const Cgroup&) = delete;
  ~Cgroup();

  const ControllerFolders& folders() const { return folders_; }

  struct Entrances {
    UniqueFd v2_folder;  // Invalid if there is none.
    std::vector<UniqueFd> v1_tasks;
  };
  absl::StatusOr<Entrances> OpenEntrances() const;

  bool can_freeze() const { return folders_[kFreezer].has_value(); }
  // These three need `can_freeze`. A thread of the sandbox joins the freezer by writing "0" to its entrance.
  absl::StatusOr<UniqueFd> OpenFreezerEntrance() const;
  absl::Status SetFrozen(bool frozen) const;
  // Returns once no process runs or it is thawed, or at `deadline` of MonotonicNow if one is stuck in the kernel.
  void AwaitFrozen(absl::Time deadline) const;

  // For guest::ReadOutOfMemoryKills. Invalid without the memory controller.
  UniqueFd OpenMemoryCounters() const;
  int64_t OutOfMemoryKills() const;

 private:
  std::vector<CgroupFolder> DistinctFolders() const;
  std::filesystem::path FreezerFile(const char* name) const;

  const ControllerFolders folders_;
};

}  // namespace baton::container
