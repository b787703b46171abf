#include "sandbox/container_enclosure.h"

#include <sys/stat.h>

#include <vector>

#include "base/status.h"
#include "sandbox/container/guest_socket.h"
#include "sandbox/container/reclaim.h"

namespace baton::sandbox {

ContainerEnclosure::ContainerEnclosure(std::unique_ptr<container::Container> container, Ties ties, bool with_network)
    : ties_(std::move(ties)), container_(std::move(container)) {
  if (with_network && ties_.socket.empty()) ties_.socket = socket_folder_.emplace().path() / "socket";
}

absl::StatusOr<std::unique_ptr<ContainerEnclosure>> ContainerEnclosure::Adopt(container::Backend& backend,
                                                                              const proto::SandboxState& state,
                                                                              Ties ties) {
  container::ControllerFolders folders;
  for (const proto::SandboxState::Cgroup& cgroup : state.cgroups()) {
    if (cgroup.controller() < folders.size()) folders[cgroup.controller()] = {cgroup.path(), cgroup.v2()};
  }
  ASSIGN_OR_RETURN(auto container, backend.Adopt(folders, state.container(), ties.socket));
  auto adopted = std::make_unique<ContainerEnclosure>(std::move(container), std::move(ties), /*with_network=*/false);
  adopted->expected_layer_ = {state.layer_device(), state.layer_inode()};
  return adopted;
}

absl::Status ContainerEnclosure::Configure(guest::Configure setup, const wire::Channel::Waiter& wait) {
  const container::Cgroup& cgroup = container_->cgroup();
  setup.has_listener = !ties_.socket.empty();
  setup.has_freezer = cgroup.can_freeze();
  ASSIGN_OR_RETURN(const UniqueFd listener, setup.has_listener ? container::ListenForGuest(ties_.socket) : UniqueFd());
  ASSIGN_OR_RETURN(const UniqueFd freezer, setup.has_freezer ? cgroup.OpenFreezerEntrance() : UniqueFd());
  const UniqueFd counters = cgroup.OpenMemoryCounters();
  std::vector<int> fds = {ties_.lease.fd(), listener.get(), freezer.get(), counters.get()};
  std::erase(fds, -1);
  guest().Send(std::move(setup), fds, wait);
  return absl::OkStatus();
}

Enclosure::Attachment ContainerEnclosure::TakeAttachment(wire::Frame reply) {
  UniqueFd layer = wire::TakeFirst(reply.fds);
  // The kernel drops a descriptor for which we have no room, and that is not the guest's doing.
  if (!layer.valid()) return Attachment::kLost;
  struct stat info{};
  if (::fstat(layer.get(), &info) != 0 || expected_layer_ != std::pair{info.st_dev, info.st_ino}) {
    return Attachment::kForged;
  }
  container_->set_layer(std::move(layer));
  return Attachment::kGood;
}

void ContainerEnclosure::Describe(proto::SandboxState& state) const {
  for (int controller = 0; controller < container::kControllerCount; ++controller) {
    const std::optional<container::CgroupFolder>& folder = container_->cgroup().folders()[controller];
    if (!folder) continue;
    proto::SandboxState::Cgroup& cgroup = *state.add_cgroups();
    cgroup.set_controller(controller);
    cgroup.set_path(folder->path.string());
    cgroup.set_v2(folder->v2);
  }
  struct stat layer{};
  ::fstat(container_->layer(), &layer);
  state.set_layer_device(layer.st_dev);
  state.set_layer_inode(layer.st_ino);
  state.set_container(container_->identity());
}

absl::StatusOr<UniqueFd> ContainerEnclosure::Dial() { return container::ConnectToGuest(ties_.socket); }

absl::Status ContainerEnclosure::SetNetwork(const proto::Network& rules) {
  if (was_dead_when_adopted()) return absl::OkStatus();
  if (network_ != nullptr) return network_->SetRules(rules);
  ASSIGN_OR_RETURN(network_,
                   ties_.relay.Open(rules, [socket = ties_.socket] { return container::ConnectToGuest(socket); }));
  return absl::OkStatus();
}

void ContainerEnclosure::Amend(proto::Evidence& evidence) {
  if (network_ != nullptr) network_->Amend(evidence);
}

// The clock is stopped whenever the cgroup is frozen, so that it tells the next node what to finish or undo.
absl::Status ContainerEnclosure::SetFrozen(bool frozen) {
  const container::Cgroup& cgroup = container_->cgroup();
  if (!frozen && cgroup.can_freeze()) RETURN_IF_ERROR(cgroup.SetFrozen(false));
  RETURN_IF_ERROR(ties_.lease.SetClockStopped(frozen));
  if (!cgroup.can_freeze()) return container::Nudge(ties_.socket);
  return frozen ? cgroup.SetFrozen(true) : absl::OkStatus();
}

absl::Status ContainerEnclosure::AwaitFrozen(absl::Time deadline) {
  if (!container_->cgroup().can_freeze()) return container::Nudge(ties_.socket, deadline);
  container_->cgroup().AwaitFrozen(deadline);
  return absl::OkStatus();
}

void ContainerEnclosure::ReclaimMemory() { container::ReclaimMemory(container_->cgroup()); }

absl::StatusOr<std::unique_ptr<LayerFolder>> ContainerEnclosure::OpenLayer() {
  if (container_->layer() < 0) return nullptr;  // It crashed while no node held its files.
  return OpenHostLayer(container_->layer());
}

absl::StatusOr<std::string> ContainerEnclosure::StoreLayer(image::Store& store, int64_t max_bytes) {
  return store.AddFolder(container_->layer(), {.is_writable_layer = true, .max_bytes = max_bytes});
}

absl::StatusOr<std::string> ContainerEnclosure::StoreWithMemory(const BlobStore&) {
  return BadInput("only the backends microvm and vm can store a sandbox's memory");
}

}  // namespace baton::sandbox
