#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/guest/wire.h"

namespace baton::container {

// Destruction kills its processes and frees its mounts and cgroups. It must not outlive its Backend.
class Container {
 public:
  Container(std::unique_ptr<Cgroup> cgroup, wire::Channel guest, UniqueFd pidfd, UniqueFd layer)
      : cgroup_(std::move(cgroup)), guest_(std::move(guest)), pidfd_(std::move(pidfd)), layer_(std::move(layer)) {}
  virtual ~Container() { Container::Kill(); }

  // What Backend::Adopt needs besides the cgroups.
  virtual std::string identity() const { return {}; }

  bool was_dead_when_adopted() const { return !pidfd_.valid(); }
  wire::Channel& guest() { return guest_; }
  const Cgroup& cgroup() const { return *cgroup_; }
  // The overlay's upper folder, or -1. It stays readable after Kill.
  int layer() const { return layer_.get(); }
  void set_layer(UniqueFd layer) { layer_ = std::move(layer); }

  // Both are thread-safe. Kill returns once every process has ended.
  virtual void StartKilling() const;
  virtual void Kill() const;

 private:
  std::unique_ptr<Cgroup> cgroup_;
  wire::Channel guest_;
  UniqueFd pidfd_;
  UniqueFd layer_;
};

// The guest that listens on `socket`, which has been sent guest::Attach. The pidfd is invalid if it has ended.
struct AttachedGuest {
  wire::Channel channel;
  UniqueFd pidfd;
};
absl::StatusOr<AttachedGuest> AttachToGuest(const std::filesystem::path& socket);

}  // namespace baton::container
