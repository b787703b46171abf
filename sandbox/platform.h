// What sandboxes are made from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "sandbox/admission.h"
#include "sandbox/container/backend.h"
#include "sandbox/image/mounts.h"
#include "sandbox/image/store.h"
#include "sandbox/network/relay.h"
#include "sandbox/warm_pool.h"
#include "storage/blob_store.h"

namespace baton::sandbox {

struct PlatformOptions {
  std::filesystem::path guest_program;
  std::filesystem::path base_image;
  std::filesystem::path blobs;          // Empty if no files are recorded.
  std::filesystem::path cgroup_record;  // Empty if no sandbox outlives this process.
  std::string image_store = image::Store::DefaultLocation();
  int64_t reserve_bytes = DefaultMemoryReserve();
};

// It must outlive its sandboxes. Thread-safe.
struct Platform {
  // Containers where the machine allows them, and otherwise confined sandboxes. Call it once, before the process has
  // threads: see container::Host::Open.
  static absl::StatusOr<Platform> Open(const PlatformOptions& options);

  std::filesystem::path base_image;
  BlobStore blobs;
  int64_t reserve_bytes = 0;
  std::unique_ptr<image::Store> images;
  std::unique_ptr<image::Mounts> mounts;
  std::unique_ptr<network::Relay> relay;
  std::unique_ptr<container::Backend> host;
  std::unique_ptr<WarmPool> warm;
  std::unique_ptr<Admission> admission;
};

}  // namespace baton::sandbox
