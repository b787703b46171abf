#include "rollout/coordinator/coordinator.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/coordinator/evaluation.h"
#include "rollout/coordinator/snapshot_retention.h"
#include "rollout/job/inputs.h"
#include "rollout/job/job.h"
#include "rollout/record/checkpoints.h"
#include "rollout/record/moments.h"
#include "rollout/scheduler/batches.h"

namespace baton {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(50);
constexpr absl::Duration kChoreInterval = absl::Seconds(1);
constexpr absl::Duration kWaitBeforePause = absl::Seconds(5);
constexpr int kMaxIncidents = 20;

int MaxCommands(const proto::Job& job) {
  constexpr int kCommandsPerCore = 4;
  if (job.sandbox().max_commands() > 0) return job.sandbox().max_commands();
  return kCommandsPerCore * std::max<int>(2, std::thread::hardware_concurrency());
}

proto::Settled Dropped(std::string_view reason) {
  proto::Settled settled;
  settled.set_drop_reason(reason);
  return settled;
}

}  // namespace

absl::StatusOr<proto::Progress::State> Coordinator::Run(const Options& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger,
                   Ledger::OpenToWrite(options.folder.ledger(), /*patient=*/true));
  ASSIGN_OR_RETURN(proto::Run run, ledger->ReadRun());
  ASSIGN_OR_RETURN(proto::Progress progress, ledger->ReadProgress());
  options.on_opened(run.job());
  if (progress.state() == proto::Progress::FINISHED) return progress.state();
  ASSIGN_OR_RETURN(std::unique_ptr<ChatFormat> format, LoadChatFormat(run));
  ASSIGN_OR_RETURN(const std::optional<VisionConfig> vision, LoadVision(run));
  progress.set_epoch(progress.epoch() + 1);
  progress.set_state(proto::Progress::STARTED);
  progress.clear_error();
  ledger->Put(progress);
  ledger->Append(StartMoment(ledger->ReadLastActive()));
  RETURN_IF_ERROR(ledger->Commit());

  Coordinator coordinator(options, *ledger, std::move(run), std::move(progress), std::move(format), vision);
  ASSIGN_OR_RETURN(const std::unique_ptr<WorkerService> service,
                   WorkerService::Start(options.address, coordinator.loop_, coordinator.workforce_));
  const absl::StatusOr<proto::Progress::State> outcome = coordinator.RunToEnd();
  const absl::Status concluded = coordinator.Conclude(outcome);
  return outcome.ok() && !concluded.ok() ? concluded : outcome;
}

Coordinator::Coordinator(const Options& options, Ledger& ledger, proto::Run run, proto::Progress progress,
                         std::unique_ptr<ChatFormat> format, std::optional<VisionConfig> vision)
    : options_(options),
      ledger_(ledger),
      run_(std::move(run)),
      progress_(std::move(progress)),
      format_(std::move(format)),
      agent_(MakeAgent(run_.job(), format_.get(), vision)),
      loop_(ledger),
      scheduler_(SchedulerConfigFor(run_), progress_.position()),
      sandboxes_(loop_, {.address = options.node_address,
                         .epoch = progress_.epoch(),
                         .max_commands = MaxCommands(run_.job()),
                         .longest_refusal = absl::Seconds(run_.job().sandbox().wait_seconds()),
                         .tell = [this](const std::string& line) { display_.Print(line); }}),
      layers_(run_.job(), sandboxes_, options.folder.blobs(), [this](const std::string& text) { display_.Warn(text); }),
      reviews_(loop_, run_.job().audit(), options.make_reviewer(run_.job(), progress_.epoch())),
      metrics_(options.folder, run_),
      tensorboard_(options.folder, run_),
      display_(run_),
      workforce_({.folder = options.folder,
                  .run = run_,
                  .progress = progress_,
                  .scheduler = scheduler_,
                  .ledger = ledger,
                  .loop = loop_,
                  .display = display_,
                  .save_progress = std::bind_front(&Coordinator::SaveProgress, this),
                  .on_incident = std::bind_front(&Coordinator::RecordIncident, this),
                  .on_update = std::bind_front(&Coordinator::RecordUpdate, this),
                  .on_lapse = options.on_stuck_worker},
                 MonotonicNow()),
      services_{.job = run_.job(),
                .agent = *agent_,
                .harness = run_.job().agent().kind() == "harness" ? std::optional(Harness(run_.job(), *format_))
                                                                  : std::nullopt,
                .ledger = ledger,
                .loop = loop_,
                .inference = workforce_.inference(),
                .sandboxes = sandboxes_,
                .layers = layers_,
                .reviews = reviews_,
                .decoders = decoders_,
                .on_verdict = std::bind_front(&Coordinator::OnVerdict, this)},
      last_staffed_(MonotonicNow()),
      evaluation_start_(MonotonicNow()) {}

// No failure here is worth a job: a resumed one may well find its port taken.
void Coordinator::StartMonitoring() {
  WarnOfTensorBoard(tensorboard_.CatchUp(ledger_));
  if (!run_.job().metrics().has_prometheus_port()) return;
  absl::StatusOr<std::unique_ptr<PrometheusMetrics>> started = PrometheusMetrics::Start(options_.folder, run_, ledger_);
  if (!started.ok()) return display_.Warn(absl::StrCat("no Prometheus metrics: ", started.status().message()));
  prometheus_ = *std::move(started);
  display_.Print("Prometheus metrics are at " + prometheus_->url());
}

void Coordinator::WarnOfTensorBoard(const absl::Status& status) {
  if (!status.ok()) display_.Warn(absl::StrCat("TensorBoard's files wait for the next resume: ", status.message()));
}

absl::Status Coordinator::Recover() {
  RETURN_IF_ERROR(metrics_.CatchUp(ledger_, scheduler_.evaluating()));
  StartMonitoring();
  RETURN_IF_ERROR(LinkModel(options_.folder, KeptCheckpoints(run_, progress_)));
  ASSIGN_OR_RETURN(const std::vector<uint64_t> open, ledger_.ReadOpenRollouts());
  std::vector<Rollout> rollouts;
  std::vector<std::string> sandboxes;
  for (const uint64_t id : open) {
    ASSIGN_OR_RETURN(rollouts.emplace_back(), ReadRollout(ledger_, id));
    scheduler_.Restore({.rollout = id, .dispatched = rollouts.back().dispatched});
    SetupOf(rollouts.back().dispatched)->Restore(rollouts.back());
    // The sandbox that ran a setup is not the agent's if the setup became a layer.
    if (!rollouts.back().setup_layer.image().empty() && rollouts.back().Results().size() == 1) continue;
    sandboxes.push_back(RolloutSandbox::Id(id, rollouts.back().rebuilds));
  }
  if (ledger_.lost_commits()) sandboxes.clear();  // They may be ahead of the record.
  ASSIGN_OR_RETURN(const proto::ClaimReply claim, sandboxes_.Claim(sandboxes));
  if (ledger_.lost_commits()) {
    RecordIncident("the ledger's last commits are missing, so the run goes on from before them");
    ledger_.ForgetLostCommits();
  }
  if (!options_.is_replacement && !claim.unenforced().empty()) {
    display_.Warn(absl::StrCat(
        "sandboxes are weaker on ", run_.job().sandbox().service().empty() ? "this" : "the service's",
        " machine; `baton doctor` there has the remedies:\n  ", absl::StrJoin(claim.unenforced(), "\n  ")));
  }
  if (!options_.is_replacement && format_ != nullptr && format_->name() == "plain") {
    display_.Warn("the model has no chat format that Baton knows, so it gets a plain-text one");
  }
  const absl::flat_hash_set<std::string> alive(claim.alive().begin(), claim.alive().end());
  for (Rollout& rollout : rollouts) {
    const bool sandbox_alive = alive.contains(RolloutSandbox::Id(rollout.id, rollout.rebuilds));
    ASSIGN_OR_RETURN(proto::RunTask task, ledger_.ReadTask(rollout.dispatched.task()));
    StartEpisode(std::move(rollout), std::move(task), sandbox_alive);
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::Progress::State> Coordinator::RunToEnd() {
  RETURN_IF_ERROR(Recover());
  const absl::Duration longest_wait = absl::Seconds(run_.job().worker().wait_seconds());
  while (!scheduler_.done() || (run_.kind() == proto::Run::TRAIN && !workforce_.trainer_dismissed())) {
    if (options_.preempted) return Drain();
    if (options_.workers_preempted.exchange(false)) {
      ledger_.Append(NoteMoment(proto::Moment::NOTICE, "The workers were given notice"));
      workforce_.GiveNotice();
    }
    if (MonotonicNow() - last_staffed_ > longest_wait + kChoreInterval) {
      display_.Warn("no worker has come within worker.wait_seconds");
      return Drain();
    }
    // While a few episodes wait for a commit, the others keep the workers and the node busy.
    RETURN_IF_ERROR(loop_.Turn(kTick, /*crowd=*/1 + episodes_.size() / 6));
    RETURN_IF_ERROR(Advance(MonotonicNow()));
  }
  // The effects of the last decisions write the last metrics.
  RETURN_IF_ERROR(CollectOldSnapshots());
  RETURN_IF_ERROR(loop_.Turn(absl::ZeroDuration()));
  RETURN_IF_ERROR(failure_);
  RETURN_IF_ERROR(metrics_.Sync());
  return proto::Progress::FINISHED;
}

// Nothing new starts, while the workers' last tokens and the trainer's checkpoint are still taken in.
absl::StatusOr<proto::Progress::State> Coordinator::Drain() {
  const absl::Time deadline = MonotonicNow() + absl::Seconds(run_.job().worker().grace_seconds() + 1);
  ledger_.Append(NoteMoment(proto::Moment::NOTICE, options_.preempted ? "The job was given notice"
                                                                      : "No worker came within worker.wait_seconds"));
  workforce_.GiveNotice();
  RETURN_IF_ERROR(workforce_.Advance(MonotonicNow()));
  RETURN_IF_ERROR(loop_.Turn(absl::ZeroDuration()));
  reviews_.Suspend();
  sandboxes_.Suspend().IgnoreError();
  workforce_.WindDown(MonotonicNow());
  do {
    RETURN_IF_ERROR(loop_.Turn(workforce_.empty() ? absl::ZeroDuration() : kTick));
    RETURN_IF_ERROR(workforce_.Advance(MonotonicNow()));
  } while (!workforce_.empty() && MonotonicNow() < deadline);
  // Again, in case an abandoned call reached the node after the first pause.
  if (const absl::Status paused = sandboxes_.Suspend(); !paused.ok()) {
    display_.Warn(absl::StrCat("not all sandboxes are paused yet: ", paused.message()));
  }
  return proto::Progress::PREEMPTED;
}

absl::Status Coordinator::Conclude(const absl::StatusOr<proto::Progress::State>& outcome) {
  display_.Clear();
  workforce_.inference().DismissWorkers();
  progress_.set_state(outcome.value_or(proto::Progress::FAILED));
  progress_.set_error(ToValidUtf8(outcome.status().message()));
  ledger_.Put(progress_);
  ledger_.Append(EndMoment(progress_));
  return ledger_.Commit();
}

absl::Status Coordinator::Advance(absl::Time now) {
  RETURN_IF_ERROR(failure_);
  if (now >= next_chores_) DoChores(now);
  sandboxes_.Advance(now);
  if (!scheduler_.evaluating()) evaluation_start_ = now;
  RETURN_IF_ERROR(Apply(scheduler_.Advance(now), now));
  if (const absl::Status health = scheduler_.health(); !health.ok()) {
    return absl::AbortedError(absl::StrCat(health.message(), ". The last failure: ", last_rollout_failure_));
  }
  RETURN_IF_ERROR(workforce_.Advance(now));
  display_.Show(scheduler_, now);
  if (prometheus_ != nullptr) {
    prometheus_->Show({.rollouts_started = static_cast<int64_t>(scheduler_.position().next_rollout()),
                       .rollouts_in_flight = std::ssize(episodes_),
                       .inference_workers = workforce_.inference_workers(),
                       .trainers = workforce_.trainers(),
                       .evaluating = scheduler_.evaluating()});
  }
  return absl::OkStatus();
}

void Coordinator::DoChores(absl::Time now) {
  next_chores_ = now + kChoreInterval;
  sandboxes_.Ping();
  for (const auto& [id, episode] : episodes_) episode->PauseIfWaitingSince(now - kWaitBeforePause);
  const std::string missing = workforce_.MissingRoles();
  if (missing.empty()) last_staffed_ = now;
  display_.SetMissingRoles(now - last_staffed_ > kWaitBeforePause ? missing : "", options_.folder.root);
}

// All that can fail comes first, so that no commit ever holds a part of the decisions.
absl::Status Coordinator::Apply(const Decisions& decisions, absl::Time now) {
  if (decisions.empty()) return absl::OkStatus();
  std::vector<proto::RunTask> tasks;
  for (const Dispatch& dispatch : decisions.dispatches) {
    ASSIGN_OR_RETURN(tasks.emplace_back(), ledger_.ReadTask(dispatch.dispatched.task()));
  }
  if (decisions.evaluation) RETURN_IF_ERROR(RecordEvaluation(*decisions.evaluation, now));
  for (const Drop& drop : decisions.drops) Settle({&drop.rollout, 1}, Dropped(drop.reason));
  proto::Settled evaluated;
  evaluated.set_evaluated_at_step(scheduler_.step());
  Settle(decisions.evaluated, evaluated);
  for (size_t i = 0; i < tasks.size(); ++i) {
    proto::RolloutEvent event;
    *event.mutable_dispatched() = decisions.dispatches[i].dispatched;
    event.mutable_dispatched()->set_unix_seconds(absl::ToUnixSeconds(absl::Now()));
    Rollout rollout{.id = decisions.dispatches[i].rollout};
    CHECK_OK(rollout.Apply(event));
    ledger_.Append(rollout.id, 0, event);
    StartEpisode(std::move(rollout), std::move(tasks[i]), /*sandbox_alive=*/false);
  }
  SaveProgress();
  return absl::OkStatus();
}

absl::Status Coordinator::RecordEvaluation(const FinishedEvaluation& finished, absl::Time now) {
  ASSIGN_OR_RETURN(proto::Evaluation evaluation, DescribeEvaluation(finished, ledger_));
  (*evaluation.mutable_metrics())["time"] = absl::ToDoubleSeconds(now - evaluation_start_);
  evaluation.set_unix_millis(absl::ToUnixMillis(absl::Now()));
  ledger_.Put(evaluation);
  ledger_.TakeCommitTimes();  // They belong to no step.
  loop_.AfterCommit([this, evaluation] {
    failure_.Update(metrics_.OnEvaluation(evaluation));
    WarnOfTensorBoard(tensorboard_.OnEvaluation(evaluation));
    if (prometheus_ != nullptr) prometheus_->OnEvaluation(evaluation);
    display_.OnEvaluation(evaluation);
  });
  return absl::OkStatus();
}

// One commit holds the update, the fate of each of its rollouts, and the scheduler's new position.
void Coordinator::RecordUpdate(proto::Update update) {
  const CommitTimes times = ledger_.TakeCommitTimes();
  (*update.mutable_metrics())["time/ledger"] = absl::ToDoubleSeconds(times.wall);
  (*update.mutable_metrics())["time/ledger_cpu"] = absl::ToDoubleSeconds(times.cpu);
  *update.mutable_data() = scheduler_.UntrainedData();
  update.set_unix_millis(absl::ToUnixMillis(absl::Now()));
  ledger_.Put(update);
  proto::Settled trained;
  trained.set_trained_at_step(StepAt(run_, update.batch().update()));
  for (const auto& group : scheduler_.planned_update()->groups) Settle(group, trained);
  for (const auto& group : scheduler_.planned_update()->filtered) Settle(group, Dropped("no_signal"));
  scheduler_.OnUpdateCommitted();
  SaveProgress();
  loop_.AfterCommit([this, update = std::move(update), evaluation_follows = scheduler_.evaluating()] {
    failure_.Update(metrics_.OnUpdate(update, evaluation_follows));
    WarnOfTensorBoard(tensorboard_.OnUpdate(update));
    if (prometheus_ != nullptr) prometheus_->OnUpdate(update);
    display_.OnUpdate(update);
    failure_.Update(CollectOldSnapshots());
  });
}

void Coordinator::RecordIncident(const std::string& incident) {
  display_.Warn(incident);
  progress_.add_incidents(ToValidUtf8(incident));
  ledger_.Append(NoteMoment(proto::Moment::INCIDENT, ToValidUtf8(incident)));
  if (progress_.incidents_size() > kMaxIncidents) progress_.mutable_incidents()->DeleteSubrange(0, 1);
  SaveProgress();
}

// The ledger gives the files up before they are deleted.
absl::Status Coordinator::CollectOldSnapshots() {
  const int steps = run_.job().retention().snapshot_steps();
  std::error_code ignored;
  if (steps == 0 || scheduler_.step() <= steps || !fs::exists(options_.folder.blobs(), ignored))
    return absl::OkStatus();
  uint64_t first_open = scheduler_.position().next_rollout();
  ASSIGN_OR_RETURN(const uint64_t first_recent, FirstRolloutFrom(scheduler_.step() - steps, first_open, ledger_));
  for (const auto& [id, episode] : episodes_) first_open = std::min(first_open, id);
  progress_.set_first_snapshot(std::max(progress_.first_snapshot(), std::min(first_recent, first_open)));
  SaveProgress();
  loop_.AfterCommit([this, first_open] {
    const BlobStore blobs(options_.folder.blobs());
    const absl::Status collected = CollectSnapshots(progress_.first_snapshot(), first_open, ledger_, blobs);
    if (!collected.ok()) display_.Warn(std::string(collected.message()));
  });
  return absl::OkStatus();
}

std::shared_ptr<GroupSetup> Coordinator::SetupOf(const proto::Dispatched& dispatched) {
  std::shared_ptr<GroupSetup>& setup = setups_[dispatched.group()];
  if (setup == nullptr) setup = std::make_shared<GroupSetup>();
  return setup;
}

void Coordinator::StartEpisode(Rollout rollout, proto::RunTask task, bool sandbox_alive) {
  CompleteFromRun(run_, *task.mutable_task());
  std::shared_ptr<GroupSetup> group = SetupOf(rollout.dispatched);
  std::unique_ptr<Episode>& episode = episodes_[rollout.id];
  episode = std::make_unique<Episode>(services_, std::move(task), std::move(rollout), std::move(group), sandbox_alive);
  episode->Advance();
}

void Coordinator::OnVerdict(const Rollout& rollout, const proto::Task& task) {
  if (!rollout.reward()) {
    last_rollout_failure_ = absl::StrCat("task ", task.id(), ": ", rollout.verdict->note());
    display_.Warn(absl::StrCat("no reward for ", last_rollout_failure_));
  }
  const bool retryable = rollout.end_reason() == proto::INFRA_FAILURE;
  if (retryable && run_.job().deterministic() && rollout.dispatched.attempt() >= run_.job().rollout().max_retries()) {
    RecordIncident(absl::StrCat("rollout ", rollout.id, " failed with no retry left, so this run may differ from ",
                                "another of the same deterministic job"));
  }
  if (prometheus_ != nullptr) prometheus_->OnVerdict(rollout);
  scheduler_.OnEnded(rollout.dispatched, {.reward = rollout.reward(), .retryable = retryable}, MonotonicNow());
  const uint64_t id = rollout.id;
  unsettled_[id] = {rollout.events, rollout.dispatched.group()};
  episodes_.erase(id);
}

void Coordinator::Settle(std::span<const uint64_t> rollouts, const proto::Settled& settled) {
  proto::RolloutEvent event;
  *event.mutable_settled() = settled;
  for (const uint64_t id : rollouts) {
    if (const auto running = episodes_.extract(id)) {
      running.mapped()->Cancel();
      const Rollout& rollout = running.mapped()->rollout();
      unsettled_[id] = {rollout.events, rollout.dispatched.group()};
    }
    const Ended ended = unsettled_.extract(id).mapped();
    ledger_.Append(id, ended.events, event);
    if (settled.drop_reason() != "retried") setups_.erase(ended.group);  // Every other fate is a whole group's.
  }
}

void Coordinator::SaveProgress() {
  *progress_.mutable_position() = scheduler_.position();
  ledger_.Put(progress_);
}

}  // namespace baton
