// What a sandbox is made of, and the choice of its enclosure.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "proto/image.pb.h"
#include "proto/machine.pb.h"
#include "proto/node_state.pb.h"
#include "sandbox/enclosure.h"
#include "sandbox/lease.h"
#include "sandbox/platform.h"
#include "sandbox/root.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {

// An enclosure needs the root and the lease for as long as it lives.
struct Origin {
  // `original` is null, or the machine of which this one is a fork.
  absl::StatusOr<std::unique_ptr<Enclosure>> Start(const proto::SavedMachine* original,
                                                   const std::function<bool()>& cancelled) const;
  absl::StatusOr<std::unique_ptr<Enclosure>> Adopt(const proto::SandboxState& state) const;

  const Platform& platform;
  SandboxFiles files;       // Empty if it is to end with this process.
  proto::SandboxSpec spec;  // As ResolveSpec gives it.
  proto::Image image;
  Root root;
  std::shared_ptr<void> pass;  // From the platform's gate.
  std::unique_ptr<const Lease> lease;
};

// Removes what is left in the blob store of paused machines that no longer have `files`.
void ClearAbandonedShelves(const Platform& platform, const std::vector<SandboxFiles>& files);

}  // namespace baton::sandbox
