// Owns a run's state, and joins the scheduler, the episodes, the workers and the ledger.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "rollout/coordinator/commit_loop.h"
#include "rollout/coordinator/episode.h"
#include "rollout/coordinator/inference_pool.h"
#include "rollout/coordinator/leases.h"
#include "rollout/coordinator/sandbox_link.h"
#include "rollout/coordinator/trainer_desk.h"
#include "rollout/coordinator/worker_service.h"
#include "rollout/record/run_folder.h"
#include "rollout/report/metrics_log.h"
#include "rollout/report/progress_display.h"
#include "rollout/scheduler/scheduler.h"

namespace baton {

// Starting a run and resuming it are the same thing: both begin by reading the ledger.
class Coordinator : private WorkerCalls {
 public:
  enum class Interruption { kNone, kPreempted, kNoWorker };

  struct Options {
    RunFolder folder;
    std::string address;       // Where workers reach us.
    std::string node_address;  // Where we reach the sandbox node.
    const std::atomic<Interruption>& interruption;
    std::function<void()> on_last_worker_silent;
  };

  // Runs the job until it finishes, fails or is preempted, and returns which, once that is in the ledger.
  static absl::StatusOr<proto::Progress::State> Run(const Options& options);

 private:
  Coordinator(const Options& options, Ledger& ledger, RunInputs inputs, proto::Progress progress,
              std::unique_ptr<ChatFormat> format);

  absl::Status Recover();
  absl::StatusOr<proto::Progress::State> RunToEnd();
  absl::Status Conclude(const absl::StatusOr<proto::Progress::State>& outcome);
  absl::Status Advance(absl::Time now);
  absl::Status PinModel(const proto::WeightVersion& weights);
  absl::Status Apply(const Decisions& decisions, absl::Time now);
  absl::Status RecordEvaluation(const FinishedEvaluation& finished, absl::Time now);
  void RecordUpdate(const proto::Update& update);
  proto::WeightVersion RecordWeights(proto::WeightVersion weights);
  void StartEpisode(Rollout rollout, bool sandbox_alive);
  void OnVerdict(const Rollout& rollout);
  void Settle(const RolloutGroups& groups, const proto::Settled& settled);
  void SaveProgress();

  absl::StatusOr<proto::Lease> Join(const proto::JoinRequest& request) override;
  absl::Status Renew(uint64_t epoch) override;
  InferencePool& inference() override { return inference_; }
  void OnBrokenWorker(const absl::Status& cause) override { failure_.Update(cause); }
  absl::StatusOr<proto::RewindReply> Rewind(const proto::LeaseRef& lease) override;
  void LeaseBatch(uint64_t epoch, TrainerDesk::OnBatch on_batch) override;
  absl::StatusOr<proto::Acknowledged> CommitStep(const proto::CommitStepRequest& request) override;
  absl::StatusOr<proto::WeightVersion> PublishWeights(const proto::PublishWeightsRequest& request) override;
  absl::StatusOr<proto::Acknowledged> ReportCheckpoint(const proto::ReportCheckpointRequest& request) override;

  const Options& options_;
  Ledger& ledger_;
  const RunInputs inputs_;
  proto::Progress progress_;
  const std::unique_ptr<ChatFormat> format_;
  const std::unique_ptr<Agent> agent_;
  CommitLoop loop_;
  Scheduler scheduler_;
  Leases leases_;
  InferencePool inference_;
  TrainerDesk trainer_;
  SandboxLink sandboxes_;
  MetricsLog metrics_;
  ProgressDisplay display_;
  const EpisodeServices services_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Episode>> episodes_;
  absl::flat_hash_map<uint64_t, uint32_t> unsettled_;  // Rollouts with a verdict, and how many events each has.
  std::string last_rollout_failure_;
  absl::Status failure_;
  absl::Time next_ping_;
  absl::Time evaluation_start_;
};

}  // namespace baton
