#include "tools/audit/private_lab.h"

#include <unistd.h>

#include "absl/memory/memory.h"
#include "base/status.h"

namespace baton::audit {
namespace {

constexpr uint64_t kEpoch = 1;

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateLab>> PrivateLab::Make(const ServiceLink& service) {
  ASSIGN_OR_RETURN(const std::filesystem::path runtime,
                   RuntimeFolder({"/"}, absl::StrCat("audit ", ::getpid(), " ", service.address)));
  return absl::WrapUnique(new PrivateLab(runtime, service));
}

PrivateLab::PrivateLab(const std::filesystem::path& runtime, const ServiceLink& service)
    : node_(runtime, runtime / "blobs", service),
      lab_([this] { return StartNode(); }, kEpoch, BlobStore(runtime / "blobs")) {}

PrivateLab::~PrivateLab() {
  closing_.Notify();
  if (keeper_.joinable()) keeper_.join();
  node_.ShutDown(kEpoch).IgnoreError();  // A node that is left behind exits once it is idle.
}

// The node also exits when it is idle during a long stretch of transcripts.
absl::StatusOr<std::string> PrivateLab::StartNode() {
  RETURN_IF_ERROR(node_.EnsureRunning());
  keeper_ = std::thread([this] {
    while (!closing_.WaitForNotificationWithTimeout(absl::Seconds(1))) node_.EnsureRunning().IgnoreError();
  });
  return node_.address();
}

}  // namespace baton::audit
