#include "rollout/coordinator/trainer_desk.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "rollout/job/job.h"
#include "rollout/scheduler/batches.h"

namespace baton {
namespace {

absl::Status CheckMetrics(const google::protobuf::Map<std::string, double>& metrics) {
  constexpr size_t kMaxMetrics = 1000;
  constexpr size_t kMaxNameBytes = 200;
  if (metrics.size() > kMaxMetrics) return BadInput("a step may have at most ", kMaxMetrics, " metrics");
  for (const auto& [name, value] : metrics) {
    if (name.empty() || name.size() > kMaxNameBytes) {
      return BadInput("a metric's name must have from 1 to ", kMaxNameBytes, " bytes, not ", name.size());
    }
  }
  return absl::OkStatus();
}

}  // namespace

void TrainerDesk::Rewind(uint64_t epoch, int64_t checkpoint_updates, absl::Time now) {
  OnLeaseEnded(epoch_);
  epoch_ = epoch;
  updates_ = checkpoint_updates;
  last_checkpoint_ = now;
  // A job whose trainers die younger than the checkpoint interval would redo the same steps for ever. So after a loss
  // the interval starts short and doubles, and each trainer keeps about half of its work or more.
  const bool lost_steps = updates_ < scheduler_.position().updates();
  checkpoint_interval_ = lost_steps ? absl::Milliseconds(500) : absl::InfiniteDuration();
}

void TrainerDesk::OnLeaseEnded(uint64_t epoch) {
  if (epoch != epoch_) return;
  if (waiting_) std::exchange(waiting_, nullptr)(absl::FailedPreconditionError("this worker is no longer the trainer"));
  epoch_ = 0;
  leased_.reset();
}

absl::Status TrainerDesk::CheckEpoch(uint64_t epoch) const {
  if (epoch == epoch_) return absl::OkStatus();
  return absl::FailedPreconditionError("this worker is not the trainer: it has not rewound, or another has since");
}

absl::Status TrainerDesk::CheckHolds(uint64_t epoch, int64_t updates) const {
  RETURN_IF_ERROR(CheckEpoch(epoch));
  if (updates == updates_) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the trainer has committed ", updates_, " updates, not ", updates));
}

void TrainerDesk::Lease(uint64_t epoch, OnBatch on_batch) {
  if (const absl::Status status = CheckEpoch(epoch); !status.ok()) return on_batch(status);
  waiting_ = std::move(on_batch);
}

absl::StatusOr<std::optional<proto::Update>> TrainerDesk::Commit(const proto::CommitStepRequest& request,
                                                                 absl::Time now) {
  RETURN_IF_ERROR(CheckEpoch(request.epoch()));
  if (request.update() == updates_) return std::nullopt;
  if (!leased_ || leased_->batch().update() != request.update()) {
    return absl::FailedPreconditionError(absl::StrCat("update ", request.update(), " is not leased"));
  }
  RETURN_IF_ERROR(CheckMetrics(request.metrics()));
  ++updates_;
  std::optional<proto::Update> update = std::exchange(leased_, std::nullopt);
  const absl::Time step_start = std::exchange(step_start_, now);
  if (redoing_) return std::nullopt;
  auto& metrics = *update->mutable_metrics();
  metrics.insert(request.metrics().begin(), request.metrics().end());
  metrics.erase("step");  // In metrics.jsonl it would take the place of the line's own.
  metrics["time/rollout"] = absl::ToDoubleSeconds(leased_at_ - step_start);
  metrics["time/train"] = absl::ToDoubleSeconds(now - leased_at_);
  metrics["time/step"] = absl::ToDoubleSeconds(now - step_start);
  return update;
}

bool TrainerDesk::CheckpointsAfter(int64_t update, absl::Time now) {
  const proto::Job::Train& options = run_.job().train();
  const int64_t step = StepAt(run_, update);
  const absl::Duration longest =
      options.checkpoint_seconds() > 0 ? absl::Seconds(options.checkpoint_seconds()) : absl::InfiniteDuration();
  const bool by_count = options.checkpoint_every() > 0 && step > 0 && step % options.checkpoint_every() == 0;
  const bool by_time = now - last_checkpoint_ >= std::min(checkpoint_interval_, longest);
  if (!by_count && !by_time && !scheduler_.EndsPhase(update)) return false;
  checkpoint_interval_ = 2 * std::max(checkpoint_interval_, now - last_checkpoint_);
  last_checkpoint_ = now;
  return true;
}

absl::Status TrainerDesk::Advance(bool write_weights, absl::Time now) {
  if (scheduler_.evaluating()) step_start_ = now;
  if (!waiting_) return absl::OkStatus();
  if (!leased_) {
    redoing_ = updates_ < scheduler_.position().updates();
    leased_at_ = now;
    if (redoing_) {
      ASSIGN_OR_RETURN(leased_, ledger_.ReadUpdate(updates_ + 1));
    } else if (scheduler_.planned_update()) {
      ASSIGN_OR_RETURN(leased_, DescribeUpdate(*scheduler_.planned_update(), run_, ledger_));
    } else if (!scheduler_.done()) {
      return absl::OkStatus();
    }
    checkpoint_ = leased_ && CheckpointsAfter(updates_ + 1, now);
  }
  proto::LeaseBatchReply reply;
  if (leased_) {
    ASSIGN_OR_RETURN(*reply.mutable_batch(), BuildBatch(*leased_, ledger_));
  }
  reply.set_checkpoint(checkpoint_);
  reply.set_step(StepAt(run_, updates_ + 1));
  reply.set_redone(redoing_);
  // Of the steps that are redone, and of the warm start's, only the last one's weights are served.
  reply.set_write_weights(write_weights &&
                          updates_ + 1 >= std::max(scheduler_.position().updates(), WarmStartSteps(run_)));
  dismissed_ = !leased_;
  std::exchange(waiting_, nullptr)(std::move(reply));
  return absl::OkStatus();
}

}  // namespace baton
