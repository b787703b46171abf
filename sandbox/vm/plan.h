// Everything that decides which devices a machine has, and the command that gives it them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/vm/link/protocol.h"
#include "sandbox/vm/runtime.h"

namespace baton::vm {

struct Wishes {
  Boot::Kind kind = Boot::Kind::kTrial;
  container::Limits limits;
  std::vector<LayerSource> layers;  // Bottom first.
  std::filesystem::path own_disk;   // In their place.
  bool merge_pages = false;
  bool shares_layers = true;
  bool with_kvm = false;
};

struct Plan {
  // InvalidArgument for a disk or a limit that cannot be used. `runtime` must outlive the plan.
  static absl::StatusOr<Plan> Make(const Runtime& runtime, Wishes wishes);

  struct OwnDisk {
    UniqueFd file;
    std::string format;
    int64_t bytes = 0;  // As the machine sees it.
  };

  Boot BootRequest() const;
  // Of QEMU's container.
  container::Limits HostLimits() const;
  // The most that each writable disk's file can come to: the data disk's, and then that of the changes to an own disk.
  std::vector<int64_t> DiskBounds() const;

  const Runtime* runtime = nullptr;
  Wishes wishes;
  std::vector<Pin> layers;  // With the kernel's modules first.
  std::optional<OwnDisk> own_disk;
  int cpus = 1;
  int64_t ram_bytes = 0;
  std::string fingerprint;  // The same for plans between which a machine can be saved and loaded.
};

struct QemuCommand {
  // `monitor` and `port` are listening sockets. `awaits_memory`: it is to be loaded, not booted.
  static absl::StatusOr<QemuCommand> Make(const Plan& plan, std::span<const UniqueFd> disks, UniqueFd monitor,
                                          UniqueFd port, bool awaits_memory);

  std::vector<std::string> argv;
  std::vector<UniqueFd> fds;  // All that it may use of the host, for guest::RunScript to hand over.
};

}  // namespace baton::vm
