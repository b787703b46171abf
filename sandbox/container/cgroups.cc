#include "sandbox/container/cgroups.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"

namespace baton::container {
namespace {

constexpr const char* kControllerNames[kControllerCount] = {"memory", "pids", "cpu", "freezer"};
constexpr std::string_view kTreePrefix = "baton-sandboxes-";

absl::Status WriteControl(const fs::path& file, std::string_view value) {
  const UniqueFd fd(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
  if (fd.valid() && ::write(fd.get(), value.data(), value.size()) >= 0) return absl::OkStatus();
  return ErrnoError(absl::StrCat("cannot write ", value, " to ", file.string()));
}

std::string ReadControl(const fs::path& file) { return ReadFile(file).value_or(""); }

// Cgroup v1 has no events for these conditions, and v2 delays its own. Gives up after about two seconds.
void RetryBriefly(absl::FunctionRef<bool()> succeeded) {
  for (absl::Duration pause = absl::Microseconds(100); !succeeded() && pause < absl::Seconds(1); pause *= 2) {
    absl::SleepFor(pause);
  }
}

// A cgroup stays busy until its last process has quite gone.
void RemoveCgroup(const fs::path& path) {
  RetryBriefly([&] { return ::rmdir(path.c_str()) == 0 || errno != EBUSY; });
}

std::vector<fs::path> Subfolders(const fs::path& path) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator(); entry.increment(error)) {
    if (std::error_code ignored; entry->is_directory(ignored)) folders.push_back(entry->path());
  }
  return folders;
}

UniqueFd TryLock(const fs::path& folder) {
  UniqueFd fd(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return fd.valid() && ::flock(fd.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(fd) : UniqueFd();
}

// A guest exits by itself once its node is gone, unless it is frozen.
void RemoveAbandonedTrees(const std::vector<fs::path>& candidates) {
  std::vector<std::pair<fs::path, UniqueFd>> abandoned;
  for (const fs::path& tree : candidates) {
    if (!tree.filename().string().starts_with(kTreePrefix)) continue;
    if (UniqueFd lock = TryLock(tree); lock.valid()) abandoned.emplace_back(tree, std::move(lock));
  }
  for (const auto& [tree, lock] : abandoned) {
    for (const fs::path& sandbox : Subfolders(tree)) {
      WriteControl(sandbox / "cgroup.freeze", "0").IgnoreError();
      WriteControl(sandbox / "freezer.state", "THAWED").IgnoreError();
    }
  }
  for (const auto& [tree, lock] : abandoned) {
    std::ranges::for_each(Subfolders(tree), RemoveCgroup);
    RemoveCgroup(tree);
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

std::vector<CgroupSetting> SettingsFor(const Limits& limits, const ControllerFolders& folders) {
  std::vector<CgroupSetting> settings;
  if (const std::string bytes = absl::StrCat(limits.memory_bytes); folders[kMemory]) {
    const bool v2 = folders[kMemory]->v2;
    settings.push_back({kMemory, v2 ? "memory.max" : "memory.limit_in_bytes", bytes});
    settings.push_back({kMemory, v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes", v2 ? "0" : bytes, true});
  }
  if (folders[kPids]) settings.push_back({kPids, "pids.max", absl::StrCat(limits.pids)});
  if (folders[kCpu] && limits.cpus > 0) {
    constexpr double kDefaultPeriodMicros = 100'000;
    const std::string quota = absl::StrCat(std::llround(limits.cpus * kDefaultPeriodMicros));
    settings.push_back({kCpu, folders[kCpu]->v2 ? "cpu.max" : "cpu.cfs_quota_us", quota});
  }
  return settings;
}

Cgroup::~Cgroup() {
  for (const CgroupFolder& folder : created_) RemoveCgroup(folder.path);
}

absl::StatusOr<Cgroup::Entrances> Cgroup::OpenEntrances() const {
  Entrances entrances;
  for (const CgroupFolder& folder : created_) {
    const fs::path path = folder.v2 ? folder.path : folder.path / "tasks";
    UniqueFd& fd = folder.v2 ? entrances.v2_folder : entrances.v1_tasks.emplace_back();
    fd.Reset(::open(path.c_str(), (folder.v2 ? O_RDONLY : O_WRONLY) | O_CLOEXEC));
    if (!fd.valid()) return ErrnoError("cannot open " + path.string());
  }
  return entrances;
}

absl::Status Cgroup::Freeze() const {
  const auto& [path, v2] = *folders_[kFreezer];
  RETURN_IF_ERROR(v2 ? WriteControl(path / "cgroup.freeze", "1") : WriteControl(path / "freezer.state", "FROZEN"));
  const fs::path state = path / (v2 ? "cgroup.events" : "freezer.state");
  const std::string_view frozen = v2 ? "frozen 1" : "FROZEN";
  RetryBriefly([&] { return absl::StrContains(ReadControl(state), frozen); });
  return absl::OkStatus();
}

absl::Status Cgroup::Thaw() const {
  const auto& [path, v2] = *folders_[kFreezer];
  return v2 ? WriteControl(path / "cgroup.freeze", "0") : WriteControl(path / "freezer.state", "THAWED");
}

int64_t Cgroup::OutOfMemoryKills() const {
  if (!folders_[kMemory]) return 0;
  const auto& [path, v2] = *folders_[kMemory];
  const std::string counters = ReadControl(path / (v2 ? "memory.events" : "memory.oom_control"));
  constexpr std::string_view kKey = "oom_kill ";
  const size_t key = counters.find(kKey);
  return key == std::string::npos ? 0 : std::strtoll(counters.c_str() + key + kKey.size(), nullptr, 10);
}

CgroupTree::CgroupTree(fs::path record) : record_(std::move(record)) {
  const std::string recorded = ReadControl(record_);
  RemoveAbandonedTrees(absl::StrSplit(recorded, '\n', absl::SkipEmpty()));
  const std::vector<CgroupMount> mounts =
      ParseCgroupMounts(ReadControl("/proc/self/cgroup"), ReadControl("/proc/self/mountinfo"));
  // V2 first: unlike v1's, its frozen processes can be killed.
  for (const CgroupMount& mount : mounts) {
    if (mount.v2) UseV2(mount);
  }
  for (const CgroupMount& mount : mounts) {
    if (!mount.v2) UseV1(mount);
  }
  std::string paths;
  for (const auto& [path, lock] : locked_) absl::StrAppend(&paths, path.string(), "\n");
  // Without the record, a successor in the same cgroup still finds them.
  if (!record_.empty()) WriteFileAtomically(record_, paths).IgnoreError();
}

CgroupTree::~CgroupTree() {
  for (const auto& [path, lock] : locked_) RemoveCgroup(path);
  ::unlink(record_.c_str());
}

std::optional<CgroupFolder> CgroupTree::MakeFolder(const fs::path& parent, bool v2) {
  if (!CanMoveProcessesWithin(parent)) return std::nullopt;
  RemoveAbandonedTrees(Subfolders(parent));
  // Until it is locked, another process may take the new folder for an abandoned one.
  for (int attempt = 0; attempt < 10; ++attempt) {
    std::string path = parent / absl::StrCat(kTreePrefix, ::getpid(), "-XXXXXX");
    if (::mkdtemp(path.data()) == nullptr) break;
    if (UniqueFd lock = TryLock(path); lock.valid() && ::access(path.c_str(), F_OK) == 0) {
      locked_.emplace_back(path, std::move(lock));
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
  for (const Controller controller : {kMemory, kPids, kCpu, kFreezer}) {
    if (Has(controller) || std::ranges::count(mount.controllers, kControllerNames[controller]) == 0) continue;
    if (!folder) folder = MakeFolder(mount.own, false);
    folders_[controller] = folder;
  }
}

absl::StatusOr<std::unique_ptr<Cgroup>> CgroupTree::Create(const Limits& limits) {
  auto cgroup = std::make_unique<Cgroup>();
  const std::string name = absl::StrCat(next_name_++);
  for (const Controller controller : {kMemory, kPids, kCpu, kFreezer}) {
    if (!Has(controller) || (controller == kCpu && limits.cpus == 0)) continue;
    const CgroupFolder folder{folders_[controller]->path / name, folders_[controller]->v2};
    cgroup->folders_[controller] = folder;
    if (std::ranges::count(cgroup->created_, folder) > 0) continue;
    if (::mkdir(folder.path.c_str(), 0755) != 0) return ErrnoError("cannot create " + folder.path.string());
    cgroup->created_.push_back(folder);
  }
  for (const CgroupSetting& setting : SettingsFor(limits, cgroup->folders_)) {
    const absl::Status status = WriteControl(cgroup->folders_[setting.controller]->path / setting.file, setting.value);
    // V1 refuses a quota above an ancestor's, which then is the tighter limit.
    const bool tighter_above = setting.file == "cpu.cfs_quota_us" && absl::IsInternal(status);
    if (!status.ok() && !tighter_above && !(setting.optional && absl::IsNotFound(status))) return status;
  }
  return cgroup;
}

}  // namespace baton::container
