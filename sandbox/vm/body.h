// What a machine consists of while it is not in the blob store: its disks, and the QEMU that runs it.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "proto/machine.pb.h"
#include "sandbox/vm/plan.h"
#include "sandbox/vm/qemu.h"
#include "storage/blob_store.h"

namespace baton::vm {

// The disks are files in the home's folder. Not thread-safe.
struct Body {
  // It is booting.
  static absl::StatusOr<Body> Boot(const Qemu::Home& home, Plan plan);
  // These are stopped. The first takes a folder that SaveAsTemplate filled. The second is InvalidArgument if the
  // machine was saved under another plan.
  static absl::StatusOr<Body> FromTemplate(const Qemu::Home& home, Plan plan, const std::filesystem::path& folder);
  static absl::StatusOr<Body> FromBlobs(const Qemu::Home& home, Plan plan, const proto::SavedMachine& saved,
                                        const BlobStore& blobs);
  static absl::StatusOr<Body> Adopt(const Qemu::Home& home);

  // Both need it stopped, and leave it so. The first returns how many bytes it wrote.
  absl::StatusOr<int64_t> SaveAsTemplate(const Plan& plan, const std::filesystem::path& folder) const;
  absl::StatusOr<proto::SavedMachine> Save(const Plan& plan, const BlobStore& blobs) const;

  std::vector<UniqueFd> disks;  // As Plan::DiskBounds has them.
  std::shared_ptr<Qemu> qemu;
};

// Those who have them open keep them.
void RemoveDisks(const std::filesystem::path& folder);

}  // namespace baton::vm
