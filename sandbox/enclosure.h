// What holds a sandbox's guest and processes: a container or a virtual machine.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"
#include "proto/node_state.pb.h"
#include "proto/sandbox.pb.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/wire.h"
#include "sandbox/image/store.h"
#include "sandbox/layer_folder.h"
#include "storage/blob_store.h"

namespace baton::sandbox {

// Destruction ends its processes and frees everything. One that has been adopted has been sent guest::Attach.
// Thread-safe, but for the first group of methods.
class Enclosure {
 public:
  enum class Attachment { kGood, kLost, kForged };

  virtual ~Enclosure() = default;

  virtual wire::Channel& guest() = 0;
  // Once, for a new one. A guest that does not take it shows at the next request.
  virtual absl::Status Configure(guest::Configure setup, const wire::Channel::Waiter& wait) = 0;
  virtual Attachment TakeAttachment(wire::Frame reply) = 0;
  // Fills what the next node needs besides the sandbox's files.
  virtual void Describe(proto::SandboxState& state) const = 0;
  virtual bool was_dead_when_adopted() const = 0;

  // A new non-blocking connection to the guest. Invalid if it has ended.
  virtual absl::StatusOr<UniqueFd> Dial() = 0;

  // For one that has a network. The first call comes after Configure or adoption, and before any other thread's.
  virtual absl::Status SetNetwork(const proto::Network& rules) = 0;
  // Brings what the guest reported into line with what the host knows.
  virtual void Amend(proto::Evidence& evidence) = 0;
  // How often this node has closed all of its connections by pausing it.
  virtual int connection_losses() const = 0;

  // Also stops or starts the lease's clock. It does not wait for the processes to stop. One call at a time.
  virtual absl::Status SetFrozen(bool frozen) = 0;
  // Returns once they have stopped or need not any more. A container gives up at `deadline` of MonotonicNow.
  virtual absl::Status AwaitFrozen(absl::Time deadline) = 0;
  // Whether the guest still takes requests meanwhile.
  virtual bool freezing_spares_guest() const = 0;
  // Gives back what it can of a frozen one's memory.
  virtual void ReclaimMemory() = 0;

  // These three need a machine to be frozen. The first gives null if the files have gone with the enclosure.
  virtual absl::StatusOr<std::unique_ptr<LayerFolder>> OpenLayer() = 0;
  virtual absl::StatusOr<std::string> StoreLayer(image::Store& store, int64_t max_bytes) = 0;
  virtual absl::StatusOr<std::string> StoreWithMemory(const BlobStore& blobs) = 0;

  virtual int64_t OutOfMemoryKills() const = 0;
  // Once the guest has hung up, and before Kill: whether that came from inside.
  virtual bool EndedByAgent() = 0;

  // Kill returns once every process has ended.
  virtual void StartKilling() = 0;
  virtual void Kill() = 0;
};

}  // namespace baton::sandbox
