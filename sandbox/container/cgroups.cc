#include "sandbox/container/cgroups.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/guest/oom_kills.h"

namespace baton::container {
namespace {

// A threaded child of the sandbox's cgroup: a thread moves into it without the lock that costs a process milliseconds.
constexpr char kFreezerFolder[] = "agent";

// Cgroup v1 has no events for these conditions, and v2 delays its own.
void RetryUntil(absl::Time deadline, absl::FunctionRef<bool()> succeeded) {
  for (absl::Duration pause = absl::Microseconds(100); !succeeded() && MonotonicNow() < deadline; pause *= 2) {
    absl::SleepFor(std::min(pause, absl::Milliseconds(20)));
  }
}

absl::StatusOr<UniqueFd> Open(const fs::path& path, int flags) {
  UniqueFd fd(::open(path.c_str(), flags | O_CLOEXEC));
  if (!fd.valid()) return ErrnoError("cannot open " + path.string());
  return fd;
}

absl::Status MakeFolder(const fs::path& path) {
  return ::mkdir(path.c_str(), 0755) == 0 ? absl::OkStatus() : ErrnoError("cannot create " + path.string());
}

}  // namespace

absl::Status WriteControl(const fs::path& file, std::string_view value) {
  const UniqueFd fd(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
  if (fd.valid() && ::write(fd.get(), value.data(), value.size()) >= 0) return absl::OkStatus();
  return ErrnoError(absl::StrCat("cannot write ", value, " to ", file.string()));
}

void RemoveCgroup(const fs::path& path, absl::Time deadline) {
  const auto is_gone = [](const fs::path& folder) { return ::rmdir(folder.c_str()) == 0 || errno != EBUSY; };
  RetryUntil(deadline, [&] { return is_gone(path / kFreezerFolder) && is_gone(path); });
}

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
  if (folders[kCpu] && limits.cpu_class == CpuClass::kBestEffort) {
    // The weight is for kernels before 5.15, which have no idle cgroups.
    settings.push_back({kCpu, folders[kCpu]->v2 ? "cpu.weight" : "cpu.shares", folders[kCpu]->v2 ? "1" : "2"});
    settings.push_back({kCpu, "cpu.idle", "1", true});
  } else if (folders[kCpu] && limits.cpu_class == CpuClass::kLatencySensitive) {
    // Eight times the default.
    settings.push_back({kCpu, folders[kCpu]->v2 ? "cpu.weight" : "cpu.shares", folders[kCpu]->v2 ? "800" : "8192"});
  }
  return settings;
}

absl::StatusOr<std::unique_ptr<Cgroup>> Cgroup::Create(ControllerFolders folders, const Limits& limits) {
  auto cgroup = std::make_unique<Cgroup>(std::move(folders));
  for (const CgroupFolder& folder : cgroup->DistinctFolders()) RETURN_IF_ERROR(MakeFolder(folder.path));
  if (cgroup->can_freeze()) {
    RETURN_IF_ERROR(MakeFolder(cgroup->FreezerFile("")));
    RETURN_IF_ERROR(WriteControl(cgroup->FreezerFile("cgroup.type"), "threaded"));
  }
  for (const CgroupSetting& setting : SettingsFor(limits, cgroup->folders_)) {
    absl::Status status = WriteControl(cgroup->folders_[setting.controller]->path / setting.file, setting.value);
    // V1 refuses a quota above an ancestor's, which then is the tighter limit.
    const bool tighter_above = setting.file == "cpu.cfs_quota_us" && absl::IsInternal(status);
    if (!status.ok() && !tighter_above && !(setting.optional && absl::IsNotFound(status))) return status;
  }
  return cgroup;
}

Cgroup::~Cgroup() {
  for (const CgroupFolder& folder : DistinctFolders()) RemoveCgroup(folder.path, MonotonicNow() + absl::Seconds(2));
}

std::vector<CgroupFolder> Cgroup::DistinctFolders() const {
  std::vector<CgroupFolder> distinct;
  for (const std::optional<CgroupFolder>& folder : folders_) {
    if (folder && std::ranges::count(distinct, *folder) == 0) distinct.push_back(*folder);
  }
  return distinct;
}

absl::StatusOr<Cgroup::Entrances> Cgroup::OpenEntrances() const {
  Entrances entrances;
  for (const CgroupFolder& folder : DistinctFolders()) {
    UniqueFd& fd = folder.v2 ? entrances.v2_folder : entrances.v1_tasks.emplace_back();
    ASSIGN_OR_RETURN(fd, folder.v2 ? Open(folder.path, O_RDONLY) : Open(folder.path / "tasks", O_WRONLY));
  }
  return entrances;
}

fs::path Cgroup::FreezerFile(const char* name) const { return folders_[kFreezer]->path / kFreezerFolder / name; }

absl::StatusOr<UniqueFd> Cgroup::OpenFreezerEntrance() const { return Open(FreezerFile("cgroup.threads"), O_WRONLY); }

absl::Status Cgroup::SetFrozen(bool frozen) const {
  return WriteControl(FreezerFile("cgroup.freeze"), frozen ? "1" : "0");
}

void Cgroup::AwaitFrozen(absl::Time deadline) const {
  const auto says = [&](const char* file, const char* text) {
    return absl::StrContains(ReadFile(FreezerFile(file)).value_or(""), text);
  };
  RetryUntil(deadline, [&] { return !says("cgroup.events", "frozen 0") || says("cgroup.freeze", "0"); });
}

UniqueFd Cgroup::OpenMemoryCounters() const {
  if (!folders_[kMemory]) return {};
  const auto& [path, v2] = *folders_[kMemory];
  return Open(path / (v2 ? "memory.events" : "memory.oom_control"), O_RDONLY).value_or(UniqueFd());
}

int64_t Cgroup::OutOfMemoryKills() const { return guest::ReadOutOfMemoryKills(OpenMemoryCounters().get()); }

}  // namespace baton::container
