// Owns a run's state, and joins the scheduler, the episodes, the workers and the ledger.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "rollout/coordinator/commit_loop.h"
#include "rollout/coordinator/episode.h"
#include "rollout/coordinator/sandbox_link.h"
#include "rollout/coordinator/workforce.h"
#include "rollout/monitor/prometheus_metrics.h"
#include "rollout/monitor/tensorboard_log.h"
#include "rollout/record/run_folder.h"
#include "rollout/report/metrics_log.h"
#include "rollout/report/progress_display.h"
#include "rollout/scheduler/scheduler.h"

namespace baton {

// Starting a run and resuming it are the same thing: both begin by reading the ledger's open rollouts.
class Coordinator {
 public:
  struct Options {
    RunFolder folder;
    std::string address;          // Where workers reach us.
    std::string node_address;     // Where we reach the sandbox node.
    bool is_replacement = false;  // For one that died, and has printed the opening warnings.
    const std::atomic<bool>& preempted;
    std::atomic<bool>& workers_preempted;  // Cleared once those that hold a lease have been given notice.
    std::function<void(const proto::JoinRequest&)> on_stuck_worker;
    std::function<std::unique_ptr<Reviewer>(const proto::Job&, uint64_t epoch)> make_reviewer;
    std::function<void(const proto::Job&)> on_opened;  // Once this coordinator is the ledger's writer.
  };

  // Runs the job until it finishes, fails or is preempted, and returns which, once that is in the ledger. A preempted
  // job's sandboxes are paused; freeing the others' is left to the launcher.
  static absl::StatusOr<proto::Progress::State> Run(const Options& options);

 private:
  struct Ended {
    uint32_t events = 0;
    uint64_t group = 0;
  };

  Coordinator(const Options& options, Ledger& ledger, proto::Run run, proto::Progress progress,
              std::unique_ptr<ChatFormat> format, std::optional<VisionConfig> vision);

  absl::Status Recover();
  void StartMonitoring();
  void WarnOfTensorBoard(const absl::Status& status);
  absl::StatusOr<proto::Progress::State> RunToEnd();
  absl::StatusOr<proto::Progress::State> Drain();
  absl::Status Conclude(const absl::StatusOr<proto::Progress::State>& outcome);
  absl::Status Advance(absl::Time now);
  void DoChores(absl::Time now);
  absl::Status Apply(const Decisions& decisions, absl::Time now);
  absl::Status RecordEvaluation(const FinishedEvaluation& finished, absl::Time now);
  void RecordUpdate(proto::Update update);
  void RecordIncident(const std::string& incident);
  absl::Status CollectOldSnapshots();
  std::shared_ptr<GroupSetup> SetupOf(const proto::Dispatched& dispatched);
  void StartEpisode(Rollout rollout, proto::RunTask task, bool sandbox_alive);
  void OnVerdict(const Rollout& rollout, const proto::Task& task);
  void Settle(std::span<const uint64_t> rollouts, const proto::Settled& settled);
  void SaveProgress();

  const Options& options_;
  Ledger& ledger_;
  const proto::Run run_;
  proto::Progress progress_;
  const std::unique_ptr<ChatFormat> format_;
  const std::unique_ptr<Agent> agent_;
  CommitLoop loop_;
  Scheduler scheduler_;
  SandboxLink sandboxes_;
  SetupLayers layers_;
  ReviewDesk reviews_;
  ThreadPool decoders_{2};
  MetricsLog metrics_;
  TensorBoardLog tensorboard_;
  std::unique_ptr<PrometheusMetrics> prometheus_;  // Null unless they are served.
  ProgressDisplay display_;
  Workforce workforce_;
  const EpisodeServices services_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Episode>> episodes_;
  absl::flat_hash_map<uint64_t, Ended> unsettled_;                     // Rollouts with a verdict.
  absl::flat_hash_map<uint64_t, std::shared_ptr<GroupSetup>> setups_;  // Of the open groups.
  std::string last_rollout_failure_;
  absl::Status failure_;
  absl::Time next_chores_;
  absl::Time last_staffed_;  // When every role last had a worker.
  absl::Time evaluation_start_;
};

}  // namespace baton
