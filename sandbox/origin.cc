#include "sandbox/origin.h"

#include <unistd.h>

#include <set>
#include <string>
#include <utility>

#include "base/status.h"
#include "sandbox/container_enclosure.h"
#include "sandbox/image/scratch.h"
#include "sandbox/requests.h"
#include "sandbox/vm/host.h"

namespace baton::sandbox {
namespace {

vm::Host::Order OrderFor(const Origin& origin) {
  const Platform& platform = origin.platform;
  vm::Host::Order order{
      origin.spec, ToBlueprint(origin.spec).limits, TimeToLive(origin.spec), {}, *platform.relay, *origin.lease,
      origin.files};
  for (size_t i = 0; i < origin.root.names().size(); ++i) {
    const std::string& name = origin.root.names()[i];
    const bool is_folder = name.starts_with('/');
    order.layers.push_back({.id = is_folder ? "" : name,
                            .folder = origin.root.folders()[i],
                            .may_change = is_folder && name != platform.base_image});
  }
  if (!origin.files.machine.empty()) order.shelf = platform.shelves / origin.files.machine.stem();
  return order;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Enclosure>> Origin::Start(const proto::SavedMachine* original,
                                                         const std::function<bool()>& cancelled) const {
  if (original != nullptr) return platform.machines->Fork(OrderFor(*this), *original, platform.blobs);
  if (IsMachine(spec)) return platform.machines->Start(OrderFor(*this), cancelled);
  container::Blueprint blueprint = ToBlueprint(spec);
  blueprint.layers = root.folders();
  blueprint.with_freezer = !files.socket.empty();
  ASSIGN_OR_RETURN(auto started, spec.backend() == "fncall"
                                     ? platform.warm->Take(blueprint, std::make_shared<Root>(root))
                                     : platform.host->Start(blueprint));
  return std::make_unique<ContainerEnclosure>(
      std::move(started), ContainerEnclosure::Ties{*platform.relay, *lease, files.socket}, spec.has_network());
}

absl::StatusOr<std::unique_ptr<Enclosure>> Origin::Adopt(const proto::SandboxState& state) const {
  if (IsMachine(spec)) return platform.machines->Adopt(OrderFor(*this), state);
  return ContainerEnclosure::Adopt(*platform.host, state, {*platform.relay, *lease, files.socket});
}

void ClearAbandonedShelves(const Platform& platform, const std::vector<SandboxFiles>& files) {
  std::set<std::string> used;
  for (const SandboxFiles& one : files) {
    if (::access(one.machine.c_str(), F_OK) == 0) used.insert(one.machine.stem());
  }
  for (const std::string& name : image::NamesIn(platform.shelves)) {
    if (!used.contains(name)) image::RemoveTree(platform.shelves / name);
  }
}

}  // namespace baton::sandbox
