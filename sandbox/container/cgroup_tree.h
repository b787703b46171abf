// Where one process keeps its sandboxes' cgroups, and what becomes of them when it is killed.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/unique_fd.h"
#include "sandbox/container/cgroup_mounts.h"
#include "sandbox/container/cgroups.h"

namespace baton::container {

// A folder in each hierarchy, locked while its process lives. Those of a killed process are inherited by the next one
// with the same record; if no record lists them, any later process removes them. Thread-safe.
class CgroupTree {
 public:
  // Takes whatever controllers this user may use, which may be none. `record` is the absolute path of a file that lists
  // the folders, or empty if no sandbox outlives this process.
  explicit CgroupTree(std::filesystem::path record);
  CgroupTree(const CgroupTree&) = delete;
  CgroupTree& operator=(const CgroupTree&) = delete;
  ~CgroupTree();

  bool Has(Controller controller) const { return folders_[controller].has_value(); }

  absl::StatusOr<std::unique_ptr<Cgroup>> Create(const Limits& limits, bool with_freezer);

  // Takes over a sandbox's cgroups in the inherited folders.
  std::unique_ptr<Cgroup> Adopt(const ControllerFolders& folders);

  // Removes what was inherited and not adopted. Until this is called, destruction leaves all of it to a successor.
  void RemoveUnadopted();

 private:
  using Trees = std::map<std::filesystem::path, UniqueFd>;  // With their locks.

  std::optional<CgroupFolder> MakeFolder(const std::filesystem::path& parent, bool v2);
  void UseV1(const CgroupMount& mount);
  void UseV2(const CgroupMount& mount);
  absl::Status EnsureRecorded();

  const std::filesystem::path record_;
  ControllerFolders folders_;
  Trees own_;
  Trees inherited_;
  std::atomic<uint64_t> next_name_ = 0;
  absl::Mutex mutex_;
  std::set<std::filesystem::path> adopted_ ABSL_GUARDED_BY(mutex_);
  bool adoption_is_over_ ABSL_GUARDED_BY(mutex_) = false;
  bool recorded_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace baton::container
