// What sandboxes are made from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/sandbox.pb.h"
#include "sandbox/admission.h"
#include "sandbox/container/backend.h"
#include "sandbox/image/mounts.h"
#include "sandbox/image/store.h"
#include "sandbox/network/relay.h"
#include "sandbox/warm_pool.h"
#include "storage/blob_store.h"

namespace baton::vm {
class Host;
}

namespace baton::sandbox {

struct PlatformOptions {
  std::filesystem::path guest_program;
  std::filesystem::path base_image;
  std::filesystem::path blobs;          // Empty if no files are recorded.
  std::filesystem::path cgroup_record;  // Empty if no sandbox outlives this process.
  std::string image_store = image::Store::DefaultLocation();
  int64_t reserve_bytes = DefaultMemoryReserve();
};

// Decides on new sandboxes, for a service whose clients may not have all that they ask for. Thread-safe.
class Gate {
 public:
  virtual ~Gate() = default;

  // `resolved` is ResolveSpec's version of `asked`, whose limits may be lowered, and whose backend and disk filled in.
  // The sandbox holds the result for as long as it exists. Errors are InvalidArgument and ResourceExhausted.
  virtual absl::StatusOr<std::shared_ptr<void>> Admit(const proto::SandboxSpec& asked,
                                                      proto::SandboxSpec& resolved) = 0;
  // The same for one that is adopted.
  virtual std::shared_ptr<void> Readmit() = 0;
};

// It must outlive its sandboxes. Copies share their parts, and may differ in their blobs and `gate`. Thread-safe.
struct Platform {
  // Containers where the machine allows them, and otherwise confined sandboxes. Call it once, before the process has
  // threads: see container::Host::Open.
  static absl::StatusOr<Platform> Open(const PlatformOptions& options);

  void UseBlobs(const std::filesystem::path& folder);

  std::filesystem::path base_image;
  int64_t reserve_bytes = 0;
  BlobStore blobs{{}};
  std::filesystem::path shelves;  // In the blobs' folder: a store of its own for each paused machine.
  std::shared_ptr<image::Store> images;
  std::shared_ptr<image::Mounts> mounts;
  std::shared_ptr<network::Relay> relay;
  std::shared_ptr<container::Backend> host;
  std::shared_ptr<vm::Host> machines;
  std::shared_ptr<WarmPool> warm;
  std::shared_ptr<Admission> admission;
  std::shared_ptr<Gate> gate;  // May be null.
};

}  // namespace baton::sandbox
