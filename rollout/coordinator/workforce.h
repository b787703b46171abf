// The coordinator's dealings with its workers: their leases, the weights they serve and the checkpoints they write.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "rollout/coordinator/commit_loop.h"
#include "rollout/coordinator/inference_pool.h"
#include "rollout/coordinator/leases.h"
#include "rollout/coordinator/trainer_desk.h"
#include "rollout/coordinator/worker_service.h"
#include "rollout/record/run_folder.h"
#include "rollout/report/progress_display.h"
#include "rollout/scheduler/scheduler.h"

namespace baton {

// Loop thread only.
class Workforce : public WorkerCalls {
 public:
  struct Services {
    const RunFolder& folder;
    const proto::Run& run;
    proto::Progress& progress;
    const Scheduler& scheduler;
    Ledger& ledger;
    CommitLoop& loop;
    ProgressDisplay& display;
    std::function<void()> save_progress;
    std::function<void(const std::string&)> on_incident;
    std::function<void(proto::Update)> on_update;             // It has entered the weights for the first time.
    std::function<void(const proto::JoinRequest&)> on_lapse;  // The worker may still be holding its device.
  };

  Workforce(Services services, absl::Time now);

  // Ends lapsed leases and, until WindDown, hands out work. An error ends the job.
  absl::Status Advance(absl::Time now);

  // To the workers that hold a lease now.
  void GiveNotice() { leases_.GiveNotice(); }

  // Admits no more workers, and hands out no more work.
  void WindDown(absl::Time now);

  InferencePool& inference() { return inference_; }
  bool empty() const { return leases_.empty(); }
  int inference_workers() const { return leases_.Count(&proto::JoinRequest::inference); }
  int trainers() const { return leases_.Count(&proto::JoinRequest::trainer); }
  bool trainer_dismissed() const;

  // The roles that the job needs and that no worker has, as `baton worker --roles` takes them. Empty if there are none.
  std::string MissingRoles() const;

 private:
  absl::StatusOr<proto::Lease> Join(const proto::JoinRequest& request) override;
  Leases& leases() override { return leases_; }
  void EndLease(uint64_t epoch) override;
  void OnStreamOpened(uint64_t epoch, InferencePool::Stream stream) override;
  void OnReport(uint64_t epoch, const proto::InferenceReport& report) override;
  absl::StatusOr<proto::RewindReply> Rewind(const proto::RewindRequest& request) override;
  void LeaseBatch(uint64_t epoch, TrainerDesk::OnBatch on_batch) override;
  absl::StatusOr<proto::Acknowledged> CommitStep(const proto::CommitStepRequest& request) override;
  absl::StatusOr<proto::WeightVersion> PublishWeights(const proto::PublishWeightsRequest& request) override;
  absl::StatusOr<proto::KeptCheckpoints> ReportCheckpoint(const proto::ReportCheckpointRequest& request) override;

  bool trains() const { return services_.run.kind() == proto::Run::TRAIN; }
  bool has_external_trainer() const { return services_.run.job().trainer().external(); }
  bool WantsWrittenWeights() const;
  absl::Status PinModel(const proto::WeightVersion& weights);
  proto::WeightVersion RecordWeights(proto::WeightVersion weights);
  absl::Status ForgetDamagedCheckpoint(const proto::RewindRequest& request);
  proto::KeptCheckpoints SaveCheckpoints();

  const Services services_;
  Leases leases_;
  InferencePool inference_;
  TrainerDesk trainer_;
  absl::Status failure_;
  bool winding_down_ = false;
};

}  // namespace baton
