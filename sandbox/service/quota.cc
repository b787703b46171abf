#include "sandbox/service/quota.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_join.h"
#include "base/machine_memory.h"
#include "base/memory.h"
#include "base/status.h"
#include "sandbox/requests.h"

namespace baton::sandbox {
namespace {

constexpr size_t kMaxRecentImages = 128;
constexpr size_t kLongestImageName = 512;
constexpr int64_t kNominalSandboxBytes = 32 << 20;  // It only weighs machines against each other.

absl::Status RefuseFolder(const std::string& image) {
  if (!image.starts_with('/')) return absl::OkStatus();
  return BadInput("a sandbox service takes no folder as an image, and ", image.substr(0, 200),
                  " is one; add it with `baton image import` on the service's machine, and use its name");
}

// `grantor` completes "... grants at most".
absl::Status Cap(const Limits& limits, std::string_view grantor, const proto::SandboxLimits& asked,
                 proto::SandboxSpec& resolved) {
  const auto excess = [&](std::string_view limit, int64_t bytes, int64_t most) {
    return BadInput("the ", limit, " limit is ", ByteSizeText(bytes), ", and ", grantor, " grants at most ",
                    ByteSizeText(most));
  };
  if (const int64_t most = limits.max_memory_bytes; most != 0 && resolved.limits().memory_bytes() > most) {
    if (asked.memory_bytes() != 0) return excess("memory", asked.memory_bytes(), most);
    resolved.mutable_limits()->set_memory_bytes(most);
    ASSIGN_OR_RETURN(resolved, ResolveSpec(resolved));  // The disk shrinks with the memory.
  }
  if (const int64_t most = limits.max_disk_bytes; most != 0 && resolved.limits().disk_bytes() > most) {
    if (asked.disk_bytes() != 0) return excess("disk", asked.disk_bytes(), most);
    resolved.mutable_limits()->set_disk_bytes(most / 4096 * 4096);
  }
  return absl::OkStatus();
}

std::string QuotaOf(const std::string& project) { return absl::StrCat("the quota of the project ", project); }

}  // namespace

absl::Status ApplyProjectLimits(const std::string& project, const Limits& limits, proto::SandboxSpec& spec) {
  if (limits.max_memory_bytes == 0 && limits.max_disk_bytes == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(proto::SandboxSpec resolved, ResolveSpec(spec));
  RETURN_IF_ERROR(Cap(limits, QuotaOf(project), spec.limits(), resolved));
  // A disk that fits only because a container's is bounded by its memory might go to a node whose default is a machine.
  if (limits.max_disk_bytes != 0 && spec.limits().disk_bytes() > limits.max_disk_bytes) {
    spec.mutable_limits()->set_disk_bytes(resolved.limits().disk_bytes());
  }
  return absl::OkStatus();
}

void LowerDefaults(const Limits& project, const Limits& node, proto::SandboxLimits& asked) {
  const proto::SandboxLimits defaults = ResolveSpec({})->limits();
  const auto lowered = [&](int64_t usual, int64_t Limits::* most) {
    int64_t bytes = usual;
    for (const int64_t limit : {project.*most, node.*most}) bytes = limit == 0 ? bytes : std::min(bytes, limit);
    return bytes < usual ? bytes : 0;
  };
  if (asked.memory_bytes() == 0) asked.set_memory_bytes(lowered(defaults.memory_bytes(), &Limits::max_memory_bytes));
  if (asked.disk_bytes() == 0) asked.set_disk_bytes(lowered(defaults.disk_bytes(), &Limits::max_disk_bytes));
}

absl::Status ProjectIsFull(const std::string& project, const Limits& limits) {
  return absl::ResourceExhaustedError(absl::StrCat("the project ", project, " has all of the ", limits.max_sandboxes,
                                                   " sandboxes that its max_sandboxes allows"));
}

class Tally::ProjectGate final : public Gate {
 public:
  // No project: FnCall's.
  ProjectGate(Tally& tally, std::optional<std::string> project) : tally_(tally), project_(std::move(project)) {}

  absl::StatusOr<std::shared_ptr<void>> Admit(const proto::SandboxSpec& asked, proto::SandboxSpec& resolved) override {
    const Quota& quota = tally_.quota_;
    RETURN_IF_ERROR(RefuseFolder(asked.image()));
    for (const std::string& layer : asked.layers()) RETURN_IF_ERROR(RefuseFolder(layer));
    if (!project_) {
      RETURN_IF_ERROR(Cap({.max_memory_bytes = quota.limits.max_memory_bytes}, kGrantor, asked.limits(), resolved));
      return nullptr;
    }
    RETURN_IF_ERROR(ChooseBackend(asked, resolved));
    RETURN_IF_ERROR(FindDisk(resolved));
    RETURN_IF_ERROR(Cap(quota.limits, kGrantor, asked.limits(), resolved));
    RETURN_IF_ERROR(Cap(LimitsOf(tally_.projects_, *project_), QuotaOf(*project_), asked.limits(), resolved));
    return tally_.Admit(*project_, asked);
  }

  std::shared_ptr<void> Readmit() override {
    const absl::MutexLock lock(tally_.mutex_);
    return project_ ? tally_.Count(*project_) : nullptr;
  }

 private:
  static constexpr std::string_view kGrantor = "this service";

  absl::Status ChooseBackend(const proto::SandboxSpec& asked, proto::SandboxSpec& resolved) const {
    const Quota& quota = tally_.quota_;
    if (!asked.backend().empty() && std::ranges::count(quota.backends, asked.backend()) == 0) {
      return BadInput("this service does not offer the backend ", asked.backend(), ", only ",
                      absl::StrJoin(quota.backends, ", "));
    }
    if (!asked.backend().empty() || quota.backend.empty()) return absl::OkStatus();
    resolved.set_backend(quota.backend);
    *resolved.mutable_limits() = asked.limits();
    ASSIGN_OR_RETURN(resolved, ResolveSpec(resolved));
    return absl::OkStatus();
  }

  absl::Status FindDisk(proto::SandboxSpec& resolved) const {
    const std::filesystem::path& disks = tally_.quota_.disks;
    if (resolved.disk().empty()) return absl::OkStatus();
    if (disks.empty()) return BadInput("this service offers no disks; start it with --disks FOLDER");
    resolved.set_disk(std::filesystem::absolute(disks) / std::filesystem::path(resolved.disk()).filename());
    return absl::OkStatus();
  }

  Tally& tally_;
  const std::optional<std::string> project_;
};

std::shared_ptr<Gate> Tally::NewGate(const std::string& project) {
  return std::make_shared<ProjectGate>(*this, project);
}

std::shared_ptr<Gate> Tally::NewFnCallGate() { return std::make_shared<ProjectGate>(*this, std::nullopt); }

absl::Status Tally::Enter(const proto::SandboxSpec& spec) {
  if (draining_) return absl::ResourceExhaustedError("the node is draining, and takes no new sandbox");
  const auto note = [this](const std::string& image) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (image.empty() || image.size() > kLongestImageName) return;
    std::erase(recent_images_, image);
    recent_images_.push_front(image);
    if (recent_images_.size() > kMaxRecentImages) recent_images_.pop_back();
  };
  note(spec.image());
  for (const std::string& layer : spec.layers()) note(layer);
  return absl::OkStatus();
}

absl::Status Tally::AdmitFnCall(const std::string& project, proto::SandboxSpec& spec) {
  const Limits own = LimitsOf(projects_, project);
  RETURN_IF_ERROR(ApplyProjectLimits(project, own, spec));
  LowerDefaults(own, quota_.limits, *spec.mutable_limits());
  const absl::MutexLock lock(mutex_);
  return Enter(spec);
}

absl::StatusOr<std::shared_ptr<void>> Tally::Admit(const std::string& project, const proto::SandboxSpec& spec) {
  const Limits own = LimitsOf(projects_, project);
  const absl::MutexLock lock(mutex_);
  if (const int64_t most = quota_.limits.max_sandboxes; most != 0 && total_ >= most) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the service has all of the ", most, " sandboxes that --max-sandboxes allows"));
  }
  if (own.max_sandboxes != 0 && by_project_[project] >= own.max_sandboxes) return ProjectIsFull(project, own);
  RETURN_IF_ERROR(Enter(spec));
  return Count(project);
}

std::shared_ptr<void> Tally::Count(const std::string& project) {
  ++total_;
  ++by_project_[project];
  return {nullptr, [this, project](void*) {
            const absl::MutexLock lock(mutex_);
            --total_;
            if (--by_project_[project] == 0) by_project_.erase(project);
          }};
}

void Tally::SetDraining(bool draining) {
  const absl::MutexLock lock(mutex_);
  draining_ = draining;
}

proto::NodeReport Tally::Report() {
  static const int64_t kByMemory = std::max<int64_t>(1, MachineMemory("MemTotal").value_or(0) / kNominalSandboxBytes);
  proto::NodeReport report;
  report.mutable_backends()->Add(quota_.backends.begin(), quota_.backends.end());
  report.set_capacity(quota_.limits.max_sandboxes != 0 ? quota_.limits.max_sandboxes : kByMemory);
  report.set_max_memory_bytes(quota_.limits.max_memory_bytes);
  report.set_max_disk_bytes(quota_.limits.max_disk_bytes);
  const absl::MutexLock lock(mutex_);
  report.mutable_sandboxes()->insert(by_project_.begin(), by_project_.end());
  report.mutable_images()->Add(recent_images_.begin(), recent_images_.end());
  report.set_draining(draining_);
  return report;
}

}  // namespace baton::sandbox
