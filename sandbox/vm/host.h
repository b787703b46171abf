// The backends microvm and vm, as the node sees them.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/machine.pb.h"
#include "sandbox/container/backend.h"
#include "sandbox/enclosure.h"
#include "sandbox/lease.h"
#include "sandbox/network/relay.h"
#include "sandbox/state_folder.h"
#include "sandbox/vm/machine.h"
#include "sandbox/vm/runtime.h"

namespace baton::vm {

// It costs nothing until a machine is asked for, and must outlive them all. Thread-safe.
class Host {
 public:
  struct Options {
    std::filesystem::path guest_program;  // With baton-vm-setup beside it.
    container::Backend* containers;       // For QEMU. Null where this host has none.
  };

  struct Order {
    const proto::SandboxSpec& spec;  // As in SandboxInfo.
    container::Limits limits;
    absl::Duration time_to_live;
    std::vector<LayerSource> layers;  // Their folders must outlive the machine, as `relay` and `lease` must.
    network::Relay& relay;
    const sandbox::Lease& lease;
    sandbox::SandboxFiles files;  // Empty if it is to end with this process.
    std::filesystem::path shelf;
  };

  explicit Host(Options options) : options_(std::move(options)) {}

  // Fetches QEMU and tries KVM, unless that has been done, and warns once if machines are emulated. Returns whether
  // they have KVM.
  absl::StatusOr<bool> Prepare(network::Relay& relay);

  // The first boots a template if this host has none for the order yet.
  absl::StatusOr<std::unique_ptr<sandbox::Enclosure>> Start(const Order& order, const std::function<bool()>& cancelled);
  absl::StatusOr<std::unique_ptr<sandbox::Enclosure>> Fork(const Order& order, const proto::SavedMachine& original,
                                                           const BlobStore& blobs);
  absl::StatusOr<std::unique_ptr<sandbox::Enclosure>> Adopt(const Order& order, const proto::SandboxState& state);

 private:
  absl::Status CheckConfinable() const;
  absl::StatusOr<Plan> MakePlan(network::Relay& relay, Wishes wishes);
  Machine::Parts PartsFor(const Order& order);
  absl::StatusOr<bool> ChooseKvm(const Runtime& runtime, network::Relay& relay);
  absl::Status TryKvm(const Runtime& runtime, network::Relay& relay);
  absl::StatusOr<int64_t> MakeTemplate(const Order& order, const std::function<bool()>& cancelled,
                                       const std::filesystem::path& folder);

  const Options options_;
  absl::Mutex mutex_;
  std::unique_ptr<Runtime> runtime_ ABSL_GUARDED_BY(mutex_);  // Set once, with the next.
  bool has_kvm_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace baton::vm
