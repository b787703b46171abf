// Making a store's layers appear as folders on this machine.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "sandbox/image/store.h"

namespace baton::image {

// Held for as long as a sandbox uses it. Thread-safe.
class Layer {
 public:
  virtual ~Layer() = default;

  // In this process's mount namespace, and fit to be a lower layer of an overlay with `userxattr`. Everything in it has
  // one owner. Copies of its mount go on working when this process has died.
  virtual const std::filesystem::path& folder() const = 0;

  // An error if a read of the layer may have failed since then, by any process of this machine. Asked after each
  // command.
  virtual absl::Status FailureSince(absl::Time since) const = 0;
};

// Thread-safe.
class Mounts {
 public:
  // `store` must outlive this. With `may_mount`, the process has a mount namespace of its own, and layers are mounted
  // where the kernel allows it. Otherwise they are unpacked. Nothing is done until a layer is needed.
  static std::unique_ptr<Mounts> Create(Store& store, bool may_mount);

  virtual ~Mounts() = default;

  // Quick for a layer that was acquired before. The errors are those of Store.
  virtual absl::StatusOr<std::shared_ptr<const Layer>> Acquire(const std::string& id) = 0;
};

}  // namespace baton::image
