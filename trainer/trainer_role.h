// The trainer's side of the worker protocol (proto/worker.proto).
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/worker.grpc.pb.h"
#include "trainer/folder_series.h"

namespace baton {

class LeadTrainer;
class Model;

// Changes the model's weights, publishes them, and returns the version that the coordinator gave them.
using WeightUpdate = absl::FunctionRef<absl::StatusOr<proto::WeightVersion>()>;

// Runs `update` on the thread that owns the device, with nothing else using the model, and returns its status once it
// has ended. An engine that shares the model must adopt the returned version before it samples again, and must not
// sample again after an error.
using DeviceTurn = std::function<absl::Status(WeightUpdate update)>;

struct TrainerRoleOptions {
  // True when an engine reads this very model from memory. Weights are then written only if the coordinator asks.
  bool shares_model = false;
  DeviceTurn device_turn;
};

// It deletes only folders that it listed before a call which the coordinator then accepted. A successor's cannot be
// among those, however long this process is stopped in between.
class TrainerRole {
 public:
  // `model` must hold the weights that `lease.spec().model()` names; LoRA adapters are added here. The caller keeps
  // the lease alive. `coordinator` and `model` must outlive the role. If the model is divided, this is rank 0, and the
  // others are in FollowLeadTrainer.
  TrainerRole(proto::Coordinator::Stub& coordinator, proto::Lease lease, Model& model, TrainerRoleOptions options);
  ~TrainerRole();

  // Rewinds the model to the run's last undamaged checkpoint, then trains on the coordinator's batches until there are
  // none left. Call it once. Any error, a lost coordinator or lease included, ends the role; a new worker takes over.
  absl::Status Run();

  // For any thread, at any time. No step enters the weights afterwards: one that is being computed is not waited for,
  // and ends Run with Cancelled. Finishes the checkpoint being written, or else writes one if a committed step is in
  // none, unless the last took longer than is left until `deadline` (by MonotonicNow). It may overrun the deadline.
  absl::Status StopAndSave(absl::Time deadline);

  // For any thread, once the job is over. Run does so too when there are no batches left.
  void DeletePublishedWeights();

 private:
  template <typename Request, typename Reply>
  using Method = grpc::Status (proto::Coordinator::Stub::*)(grpc::ClientContext*, const Request&, Reply*);

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(Method<Request, Reply> method, Request request);

  absl::StatusOr<proto::WeightVersion> Rewind();
  absl::StatusOr<proto::RewindReply> LoadLastUndamagedCheckpoint();
  absl::StatusOr<proto::WeightVersion> Step(const proto::LeaseBatchReply& leased);
  absl::Status ComputeAndCommit(const proto::Batch& batch);
  absl::StatusOr<proto::WeightVersion> Publish(int64_t updates, bool write_weights);
  absl::Status Checkpoint() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckNotStopped() const;

  proto::Coordinator::Stub& coordinator_;
  const proto::Lease lease_;
  Model& model_;
  const TrainerRoleOptions options_;
  const std::filesystem::path folder_;
  const FolderSeries checkpoints_;
  const FolderSeries weights_;
  std::unique_ptr<LeadTrainer> trainer_;
  std::atomic<bool> stopped_ = false;

  // Held from the optimiser's update until the step is committed, and while a checkpoint is written.
  absl::Mutex mutex_;
  // Set only while the trainer's state is exactly that of this committed update, and no checkpoint holds it.
  std::optional<int64_t> unsaved_update_ ABSL_GUARDED_BY(mutex_);
  absl::Duration last_checkpoint_time_ ABSL_GUARDED_BY(mutex_);

  absl::Mutex published_mutex_;
  std::set<std::string> published_ ABSL_GUARDED_BY(published_mutex_);  // The folders of the last two versions.
  std::string last_published_ ABSL_GUARDED_BY(published_mutex_);       // Empty if that version has no folder.
};

}  // namespace baton
