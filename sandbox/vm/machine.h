// A sandbox's virtual machine, through any number of pauses and nodes.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "base/files.h"
#include "sandbox/enclosure.h"
#include "sandbox/vm/body.h"
#include "sandbox/vm/port.h"

namespace baton::vm {

// Freezing has the machine write out its data disk, and stops QEMU. Reclaiming its memory then saves it to the blob
// store and ends QEMU. One that cannot be loaded again counts as killed from outside.
class Machine final : public sandbox::Enclosure {
 public:
  struct Parts {
    Qemu::Home home;              // With no folder and no socket if it is to end with this process.
    std::filesystem::path shelf;  // The blob store that it has to itself while it is paused.
    proto::SandboxSpec spec;      // As in SandboxInfo.
    std::function<absl::StatusOr<Plan>()> plan;
  };

  explicit Machine(Parts parts);
  ~Machine() override;

  // Exactly one of these is called, once. Boot is Cancelled if `cancelled` says so, and InvalidArgument if a disk of
  // the user's does not come up within `patience`.
  absl::Status Boot(Plan plan, absl::Duration patience, const std::function<bool()>& cancelled);
  absl::Status StartFromTemplate(Plan plan, const std::filesystem::path& folder);
  absl::Status Fork(Plan plan, const proto::SavedMachine& original, const BlobStore& blobs);
  absl::Status Adopt(const proto::SandboxState& state);

  // After Boot, in place of Configure. Returns how many bytes it wrote.
  absl::StatusOr<int64_t> SaveAsTemplate(const std::filesystem::path& folder);

  wire::Channel& guest() override { return *guest_; }
  absl::Status Configure(guest::Configure setup, const wire::Channel::Waiter& wait) override;
  Attachment TakeAttachment(wire::Frame) override { return Attachment::kGood; }
  void Describe(proto::SandboxState& state) const override { state.set_container(fingerprint_); }
  bool was_dead_when_adopted() const override { return was_dead_when_adopted_; }

  absl::StatusOr<UniqueFd> Dial() override { return port_.Dial(); }
  absl::Status SetNetwork(const proto::Network& rules) override;
  void Amend(proto::Evidence& evidence) override;
  int connection_losses() const override { return times_stored_; }

  absl::Status SetFrozen(bool frozen) override;
  absl::Status AwaitFrozen(absl::Time deadline) override;
  bool freezing_spares_guest() const override { return false; }
  void ReclaimMemory() override;

  absl::StatusOr<std::unique_ptr<sandbox::LayerFolder>> OpenLayer() override;
  absl::StatusOr<std::string> StoreLayer(image::Store& store, int64_t max_bytes) override;
  absl::StatusOr<std::string> StoreWithMemory(const BlobStore& blobs) override;

  int64_t OutOfMemoryKills() const override { return port_.memory_kills(); }
  bool EndedByAgent() override;

  void StartKilling() override { End(Port::State::kClosed); }
  void Kill() override;

 private:
  enum class Phase { kBooting, kRunning, kHolding, kStopped, kStored };

  absl::Status Inhabit(absl::StatusOr<Body> body, Port::Awakening how) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetBody(Body body) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AttachToGuest();
  absl::Status ApplyRules() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Examine() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TendUnlessBusy();
  void FinishHolding() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndAsCrashed();
  absl::Status Thaw() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<proto::SavedMachine> Save(const BlobStore& blobs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Store() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<proto::SavedMachine> ReadStored() const;
  void ClearShelf() const;
  absl::StatusOr<UniqueFd> OpenDataDisk();
  bool IsAlive() const { return port_.state() == Port::State::kOpen; }
  void End(Port::State reason);

  std::optional<ScratchFolder> scratch_;
  Parts parts_;
  std::string fingerprint_;  // Set once.
  bool is_fork_ = false;
  bool was_dead_when_adopted_ = false;
  std::optional<wire::Channel> guest_;
  std::atomic<int> times_stored_ = 0;

  absl::Mutex mutex_;
  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kBooting;
  Body body_ ABSL_GUARDED_BY(mutex_);
  proto::Network rules_ ABSL_GUARDED_BY(mutex_);
  proto::Evidence earlier_refusals_ ABSL_GUARDED_BY(mutex_);  // By the relays of runs of QEMU that have ended.
  std::atomic<std::weak_ptr<Qemu>> to_kill_;                  // That of `body_`, for those who cannot wait.
  Port port_;                                                 // Last, since its thread uses the rest.
};

}  // namespace baton::vm
