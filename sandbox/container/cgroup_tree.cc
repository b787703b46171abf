#include "sandbox/container/cgroup_tree.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/container/replace_file.h"

namespace baton::container {
namespace {

constexpr const char* kControllerNames[kControllerCount] = {"memory", "pids", "cpu", "freezer"};
constexpr std::string_view kTreePrefix = "baton-sandboxes-";
constexpr char kRecordAttribute[] = "user.baton.record";
constexpr absl::Duration kExitAllowance = absl::Seconds(5);

std::string ReadOrEmpty(const fs::path& file) { return ReadFile(file).value_or(""); }

std::set<std::string> ReadRecord(const fs::path& record) {
  return absl::StrSplit(ReadOrEmpty(record), '\n', absl::SkipEmpty());
}

// A failure is made good, or reported, when the whole record is written.
void AppendToRecord(const fs::path& record, const std::string& tree) {
  const UniqueFd fd(::open(record.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (fd.valid()) WriteAll(fd.get(), "\n" + tree).IgnoreError();
}

std::vector<fs::path> Subfolders(const fs::path& path) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator(); entry.increment(error)) {
    if (std::error_code ignored; entry->is_directory(ignored)) folders.push_back(entry->path());
  }
  return folders;
}

UniqueFd Lock(const fs::path& folder, int flags) {
  UniqueFd fd(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return fd.valid() && ::flock(fd.get(), LOCK_EX | flags) == 0 ? std::move(fd) : UniqueFd();
}

void RemoveTree(const fs::path& tree, absl::Time deadline) {
  for (const fs::path& sandbox : Subfolders(tree)) RemoveCgroup(sandbox, deadline);
  RemoveCgroup(tree, deadline);
}

// Even its empty cgroups matter then: they tell the next node which sandboxes ran out of memory.
bool AwaitsSuccessor(const fs::path& tree) {
  char record[PATH_MAX] = {};
  return ::getxattr(tree.c_str(), kRecordAttribute, record, sizeof record - 1) > 0 && ReadRecord(record).contains(tree);
}

// What still has processes is left for a later call: its guests exit by themselves.
void RemoveAbandonedTrees(const fs::path& parent) {
  for (const fs::path& tree : Subfolders(parent)) {
    if (!tree.filename().string().starts_with(kTreePrefix)) continue;
    if (const UniqueFd lock = Lock(tree, LOCK_NB); lock.valid() && !AwaitsSuccessor(tree)) {
      RemoveTree(tree, absl::InfinitePast());
    }
  }
}

bool CanMoveProcessesWithin(const fs::path& cgroup) { return ::access((cgroup / "cgroup.procs").c_str(), W_OK) == 0; }

// Cgroup v2 gives controllers only to the children of a cgroup without processes, which ours is not, unless it is the
// root. So sandboxes go under the nearest ancestor that we may write and that hands out the memory controller.
fs::path ChooseV2Parent(const CgroupMount& mount) {
  for (fs::path parent = mount.own; CanMoveProcessesWithin(parent); parent = parent.parent_path()) {
    if (WriteControl(parent / "cgroup.subtree_control", "+memory").ok()) {
      for (const char* other : {"+pids", "+cpu"}) WriteControl(parent / "cgroup.subtree_control", other).IgnoreError();
      return parent;
    }
    if (parent == mount.top) break;
  }
  return mount.own;
}

}  // namespace

CgroupTree::CgroupTree(fs::path record) : record_(std::move(record)) {
  for (const std::string& tree : ReadRecord(record_)) {
    if (!fs::path(tree).filename().string().starts_with(kTreePrefix)) continue;
    if (UniqueFd lock = Lock(tree, 0); lock.valid()) inherited_.emplace(tree, std::move(lock));
  }
  const std::vector<CgroupMount> mounts =
      ParseCgroupMounts(ReadOrEmpty("/proc/self/cgroup"), ReadOrEmpty("/proc/self/mountinfo"));
  for (const CgroupMount& mount : mounts) mount.v2 ? UseV2(mount) : UseV1(mount);
  // On a full disk a node must still start, so that it can be told to clean up. Create tries again.
  EnsureRecorded().IgnoreError();
}

CgroupTree::~CgroupTree() {
  const absl::Time deadline = MonotonicNow() + kExitAllowance;
  for (const auto& [tree, lock] : own_) RemoveTree(tree, deadline);
  if (!adoption_is_over_) return;
  for (const auto& [tree, lock] : inherited_) RemoveTree(tree, deadline);
  ::unlink(record_.c_str());
}

absl::Status CgroupTree::EnsureRecorded() {
  const absl::MutexLock lock(mutex_);
  if (recorded_ || record_.empty()) return absl::OkStatus();
  std::string paths;
  for (const Trees* trees : {&own_, &inherited_}) {
    for (const auto& [tree, tree_lock] : *trees) absl::StrAppend(&paths, tree.string(), "\n");
  }
  RETURN_IF_ERROR(ReplaceFile(record_, paths).status());
  for (const auto& [tree, tree_lock] : own_) {
    if (::fsetxattr(tree_lock.get(), kRecordAttribute, record_.c_str(), record_.native().size(), 0) != 0) {
      return ErrnoError("cannot mark " + tree.string());
    }
  }
  recorded_ = true;
  return absl::OkStatus();
}

std::optional<CgroupFolder> CgroupTree::MakeFolder(const fs::path& parent, bool v2) {
  if (!CanMoveProcessesWithin(parent)) return std::nullopt;
  RemoveAbandonedTrees(parent);
  // Until it is locked, another process may take the new folder for an abandoned one.
  for (int attempt = 0; attempt < 10; ++attempt) {
    const std::string path = parent / absl::StrCat(kTreePrefix, ::getpid(), "-", absl::ToUnixNanos(MonotonicNow()));
    AppendToRecord(record_, path);  // First, since a successor may start in another cgroup and not look here.
    if (::mkdir(path.c_str(), 0700) != 0) break;
    if (UniqueFd lock = Lock(path, LOCK_NB); lock.valid() && ::access(path.c_str(), F_OK) == 0) {
      own_.emplace(path, std::move(lock));
      return CgroupFolder{path, v2};
    }
  }
  return std::nullopt;
}

void CgroupTree::UseV2(const CgroupMount& mount) {
  const std::optional<CgroupFolder> folder = MakeFolder(ChooseV2Parent(mount), true);
  if (!folder) return;
  folders_[kFreezer] = folder;
  for (const Controller controller : {kMemory, kPids, kCpu}) {
    const std::string enable = absl::StrCat("+", kControllerNames[controller]);
    if (WriteControl(folder->path / "cgroup.subtree_control", enable).ok()) folders_[controller] = folder;
  }
}

void CgroupTree::UseV1(const CgroupMount& mount) {
  std::optional<CgroupFolder> folder;
  for (const Controller controller : {kMemory, kPids, kCpu}) {
    if (Has(controller) || std::ranges::count(mount.controllers, kControllerNames[controller]) == 0) continue;
    if (!folder) folder = MakeFolder(mount.own, false);
    folders_[controller] = folder;
  }
}

absl::StatusOr<std::unique_ptr<Cgroup>> CgroupTree::Create(const Limits& limits, bool with_freezer) {
  RETURN_IF_ERROR(EnsureRecorded());
  ControllerFolders folders = folders_;
  if (limits.cpus == 0) folders[kCpu].reset();
  if (!with_freezer) folders[kFreezer].reset();
  const std::string name = absl::StrCat(next_name_++);
  for (std::optional<CgroupFolder>& folder : folders) {
    if (folder) folder->path /= name;
  }
  return Cgroup::Create(std::move(folders), limits);
}

std::unique_ptr<Cgroup> CgroupTree::Adopt(const ControllerFolders& folders) {
  const absl::MutexLock lock(mutex_);
  for (const std::optional<CgroupFolder>& folder : folders) {
    if (folder) adopted_.insert(folder->path);
  }
  return std::make_unique<Cgroup>(folders);
}

void CgroupTree::RemoveUnadopted() {
  absl::ReleasableMutexLock lock(mutex_);
  adoption_is_over_ = true;
  const std::set<fs::path> adopted = std::exchange(adopted_, {});
  lock.Release();
  const absl::Time deadline = MonotonicNow() + kExitAllowance;
  for (const auto& [tree, tree_lock] : inherited_) {
    for (const fs::path& sandbox : Subfolders(tree)) {
      if (!adopted.contains(sandbox)) RemoveCgroup(sandbox, deadline);
    }
    RemoveCgroup(tree, absl::InfinitePast());
  }
}

}  // namespace baton::container
