#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "sandbox/container/cgroup_tree.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/guest/wire.h"

namespace baton::container {

// Destruction kills its processes and frees its mounts and cgroups. It must not outlive its Host.
class Container {
 public:
  Container(std::unique_ptr<Cgroup> cgroup, wire::Channel guest, UniqueFd pidfd, UniqueFd layer)
      : cgroup_(std::move(cgroup)), guest_(std::move(guest)), pidfd_(std::move(pidfd)), layer_(std::move(layer)) {}
  ~Container() { Kill(); }

  // Takes over from a dead process, without waiting for the guest, which must have listened on `socket`. Unless it has
  // ended, it has been sent guest::Attach, and the layer comes with its answer.
  static absl::StatusOr<std::unique_ptr<Container>> Adopt(CgroupTree& tree, const ControllerFolders& cgroups,
                                                          const std::filesystem::path& socket);

  bool was_dead_when_adopted() const { return !pidfd_.valid(); }
  wire::Channel& guest() { return guest_; }
  const Cgroup& cgroup() const { return *cgroup_; }
  // The overlay's upper folder, or -1. It stays readable after Kill.
  int layer() const { return layer_.get(); }
  void set_layer(UniqueFd layer) { layer_ = std::move(layer); }

  // Both are thread-safe. Kill returns once every process has ended.
  void StartKilling() const;
  void Kill() const;

 private:
  std::unique_ptr<Cgroup> cgroup_;
  wire::Channel guest_;
  UniqueFd pidfd_;
  UniqueFd layer_;
};

}  // namespace baton::container
