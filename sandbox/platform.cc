#include "sandbox/platform.h"

#include "base/status.h"
#include "sandbox/confined/host.h"
#include "sandbox/container/host.h"
#include "sandbox/vm/host.h"

namespace baton::sandbox {

void Platform::UseBlobs(const std::filesystem::path& folder) {
  blobs = BlobStore(folder);
  shelves = folder.empty() ? folder : folder / "paused";
}

absl::StatusOr<Platform> Platform::Open(const PlatformOptions& options) {
  Platform platform{options.base_image, options.reserve_bytes};
  platform.UseBlobs(options.blobs);
  ASSIGN_OR_RETURN(platform.images, image::Store::Open(options.image_store));
  auto containers = container::Host::Open(options.guest_program, options.cgroup_record);
  const bool may_mount = containers.ok();
  if (may_mount) {
    platform.host = *std::move(containers);
  } else if (auto confined = confined::OpenHost(options.guest_program); confined.ok()) {
    platform.host = *std::move(confined);
  } else {
    return absl::Status(containers.status().code(),
                        absl::StrCat(containers.status().message(), "; and ", confined.status().message()));
  }
  platform.mounts = image::Mounts::Create(*platform.images, may_mount);
  platform.relay = network::Relay::Create();
  platform.machines =
      std::make_shared<vm::Host>(vm::Host::Options{options.guest_program, may_mount ? platform.host.get() : nullptr});
  platform.warm = std::make_unique<WarmPool>(*platform.host);
  constexpr int kCallsPerCore = 2;
  const int calls = kCallsPerCore * UsableCores();
  platform.admission =
      std::make_unique<Admission>(calls, absl::Milliseconds(500), [calls] { return RunnableThreads() > calls; });
  return platform;
}

}  // namespace baton::sandbox
