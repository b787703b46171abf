#include "sandbox/service/quota.h"

#include <atomic>

#include "base/memory.h"
#include "base/status.h"
#include "sandbox/requests.h"

namespace baton::sandbox {
namespace {

absl::Status RefuseFolder(const std::string& image) {
  if (!image.starts_with('/')) return absl::OkStatus();
  return BadInput("a sandbox service takes no folder as an image, and ", image.substr(0, 200),
                  " is one; add it with `baton image import` on the service's machine, and use its name");
}

absl::Status Excess(std::string_view limit, int64_t bytes, int64_t most) {
  return BadInput("the ", limit, " limit is ", ByteSizeText(bytes), ", and this service grants at most ",
                  ByteSizeText(most));
}

class QuotaGate final : public Gate {
 public:
  explicit QuotaGate(const Quota& quota) : quota_(quota) {}

  absl::StatusOr<std::shared_ptr<void>> Admit(const proto::SandboxSpec& asked, proto::SandboxSpec& resolved) override {
    RETURN_IF_ERROR(RefuseFolder(asked.image()));
    for (const std::string& layer : asked.layers()) RETURN_IF_ERROR(RefuseFolder(layer));
    if (asked.backend().empty() && !quota_.backend.empty()) {
      resolved.set_backend(quota_.backend);
      *resolved.mutable_limits() = asked.limits();
      ASSIGN_OR_RETURN(resolved, ResolveSpec(resolved));
    }
    RETURN_IF_ERROR(FindDisk(resolved));
    RETURN_IF_ERROR(CapMemory(asked, resolved));
    RETURN_IF_ERROR(CapDisk(asked, resolved));
    for (int count = count_; quota_.max_sandboxes == 0 || count < quota_.max_sandboxes;) {
      if (count_.compare_exchange_weak(count, count + 1)) return Pass();
    }
    return absl::ResourceExhaustedError(
        absl::StrCat("the service has all of the ", quota_.max_sandboxes, " sandboxes that --max-sandboxes allows"));
  }

  std::shared_ptr<void> Readmit() override {
    ++count_;
    return Pass();
  }

 private:
  std::shared_ptr<void> Pass() {
    return {nullptr, [this](void*) { --count_; }};
  }

  absl::Status FindDisk(proto::SandboxSpec& resolved) const {
    if (resolved.disk().empty()) return absl::OkStatus();
    if (quota_.disks.empty()) return BadInput("this service offers no disks; start it with --disks FOLDER");
    resolved.set_disk(std::filesystem::absolute(quota_.disks) / std::filesystem::path(resolved.disk()).filename());
    return absl::OkStatus();
  }

  absl::Status CapMemory(const proto::SandboxSpec& asked, proto::SandboxSpec& resolved) const {
    const int64_t most = quota_.max_memory_bytes;
    if (most == 0 || resolved.limits().memory_bytes() <= most) return absl::OkStatus();
    if (asked.limits().memory_bytes() != 0) return Excess("memory", asked.limits().memory_bytes(), most);
    resolved.mutable_limits()->set_memory_bytes(most);
    ASSIGN_OR_RETURN(resolved, ResolveSpec(resolved));  // The disk shrinks with the memory.
    return absl::OkStatus();
  }

  absl::Status CapDisk(const proto::SandboxSpec& asked, proto::SandboxSpec& resolved) const {
    const int64_t most = quota_.max_disk_bytes;
    if (most == 0 || resolved.limits().disk_bytes() <= most) return absl::OkStatus();
    if (asked.limits().disk_bytes() != 0) return Excess("disk", asked.limits().disk_bytes(), most);
    resolved.mutable_limits()->set_disk_bytes(most / 4096 * 4096);
    return absl::OkStatus();
  }

  const Quota quota_;
  std::atomic<int> count_ = 0;
};

}  // namespace

std::shared_ptr<Gate> NewGate(const Quota& quota) { return std::make_shared<QuotaGate>(quota); }

}  // namespace baton::sandbox
