// The container backend, as the node sees it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/subprocess.h"
#include "base/unique_fd.h"
#include "sandbox/container/backend.h"
#include "sandbox/container/cgroup_tree.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/container/container.h"
#include "sandbox/container/layer_mounts.h"
#include "sandbox/container/spawn_protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::container {

class Host final : public Backend {
 public:
  // Call it once, before the process has threads. The process moves into a mount namespace of its own, and an ordinary
  // user's also into a user namespace, where it may read every file of its sandboxes. See CgroupTree for
  // `cgroup_record`.
  static absl::StatusOr<std::unique_ptr<Host>> Open(const std::filesystem::path& guest_program,
                                                    const std::filesystem::path& cgroup_record);
  ~Host() override;

  absl::StatusOr<std::unique_ptr<Container>> Start(const Blueprint& blueprint) override;
  absl::StatusOr<std::unique_ptr<Container>> Adopt(const ControllerFolders& cgroups, const std::string& identity,
                                                   const std::filesystem::path& socket) override;
  void RemoveUnadopted() override { cgroups_.RemoveUnadopted(); }
  std::vector<Shortcoming> Shortcomings() const override;

 private:
  struct Spawner {
    Subprocess process;
    wire::Channel channel;
  };

  Host(UniqueFd program, Prepare setup, const std::filesystem::path& cgroup_record)
      : program_(std::move(program)),
        setup_(std::move(setup)),
        layer_mounts_(setup_.host_id),
        cgroups_(cgroup_record) {}

  absl::StatusOr<std::unique_ptr<Container>> TryStart(const Blueprint& blueprint);
  absl::Status EnsureSpawner() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StopSpawner() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<wire::Channel> RequestContainer(const Blueprint& blueprint, const Cgroup& cgroup);

  const UniqueFd program_;
  const Prepare setup_;
  LayerMounts layer_mounts_;
  CgroupTree cgroups_;
  absl::Mutex mutex_;
  std::optional<Spawner> spawner_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::container
