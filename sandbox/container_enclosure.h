#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "base/files.h"
#include "sandbox/container/backend.h"
#include "sandbox/enclosure.h"
#include "sandbox/lease.h"
#include "sandbox/network/relay.h"

namespace baton::sandbox {

// It freezes by the cgroup's freezer, or else by having the guest send signals.
class ContainerEnclosure final : public Enclosure {
 public:
  // The references must outlive the enclosure.
  struct Ties {
    network::Relay& relay;
    const Lease& lease;
    std::filesystem::path socket;  // Where the guest listens. Empty if no later node is to find it.
  };

  ContainerEnclosure(std::unique_ptr<container::Container> container, Ties ties, bool with_network);

  // `state` is what Describe filled.
  static absl::StatusOr<std::unique_ptr<ContainerEnclosure>> Adopt(container::Backend& backend,
                                                                   const proto::SandboxState& state, Ties ties);

  wire::Channel& guest() override { return container_->guest(); }
  absl::Status Configure(guest::Configure setup, const wire::Channel::Waiter& wait) override;
  Attachment TakeAttachment(wire::Frame reply) override;
  void Describe(proto::SandboxState& state) const override;
  bool was_dead_when_adopted() const override { return container_->was_dead_when_adopted(); }

  absl::StatusOr<UniqueFd> Dial() override;
  absl::Status SetNetwork(const proto::Network& rules) override;
  void Amend(proto::Evidence& evidence) override;
  int connection_losses() const override { return 0; }

  absl::Status SetFrozen(bool frozen) override;
  absl::Status AwaitFrozen(absl::Time deadline) override;
  bool freezing_spares_guest() const override { return container_->cgroup().can_freeze(); }
  void ReclaimMemory() override;

  absl::StatusOr<std::unique_ptr<LayerFolder>> OpenLayer() override;
  absl::StatusOr<std::string> StoreLayer(image::Store& store, int64_t max_bytes) override;
  absl::StatusOr<std::string> StoreWithMemory(const BlobStore& blobs) override;

  int64_t OutOfMemoryKills() const override { return container_->cgroup().OutOfMemoryKills(); }
  // The agent can starve the guest of memory, but has no other way to end it.
  bool EndedByAgent() override { return OutOfMemoryKills() > ties_.lease.survived_kills(); }

  void StartKilling() override { container_->StartKilling(); }
  void Kill() override { container_->Kill(); }

 private:
  Ties ties_;
  std::optional<ScratchFolder> socket_folder_;  // Where one that no node is to find listens for its relay.
  const std::unique_ptr<container::Container> container_;
  std::unique_ptr<network::Link> network_;
  std::pair<uint64_t, uint64_t> expected_layer_;  // An adopted one's device and inode.
};

}  // namespace baton::sandbox
