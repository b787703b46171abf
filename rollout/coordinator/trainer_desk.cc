#include "rollout/coordinator/trainer_desk.h"

#include <utility>

#include "base/status.h"
#include "rollout/job/job.h"
#include "rollout/scheduler/batches.h"

namespace baton {

void TrainerDesk::Rewind(uint64_t epoch, int64_t checkpoint_updates) {
  if (waiting_) std::exchange(waiting_, nullptr)(absl::FailedPreconditionError("the trainer has been rewound"));
  epoch_ = epoch;
  updates_ = checkpoint_updates;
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
  ++updates_;
  std::optional<proto::Update> update = std::exchange(leased_, std::nullopt);
  const absl::Time step_start = std::exchange(step_start_, now);
  if (redoing_) return std::nullopt;
  auto& metrics = *update->mutable_metrics();
  metrics.insert(request.metrics().begin(), request.metrics().end());
  metrics["time/rollout"] = absl::ToDoubleSeconds(leased_at_ - step_start);
  metrics["time/train"] = absl::ToDoubleSeconds(now - leased_at_);
  metrics["time/step"] = absl::ToDoubleSeconds(now - step_start);
  return update;
}

absl::StatusOr<proto::Update> TrainerDesk::NewUpdate(const PlannedUpdate& plan, absl::Time now) {
  ASSIGN_OR_RETURN(proto::Update update, DescribeUpdate(plan, inputs_, ledger_));
  const proto::Job::Train& options = inputs_.run.job().train();
  const int64_t step = StepAt(inputs_.run, plan.update);
  const bool by_count = options.checkpoint_every() > 0 && step > 0 && step % options.checkpoint_every() == 0;
  const bool by_time =
      options.checkpoint_seconds() > 0 && now - last_checkpoint_ >= absl::Seconds(options.checkpoint_seconds());
  if (plan.ends_phase || by_count || by_time) {
    update.mutable_batch()->set_checkpoint(true);
    last_checkpoint_ = now;
  }
  return update;
}

absl::Status TrainerDesk::Advance(const Scheduler& scheduler, absl::Time now) {
  if (scheduler.evaluating()) step_start_ = now;
  if (!waiting_) return absl::OkStatus();
  if (!leased_) {
    redoing_ = updates_ < scheduler.position().updates();
    leased_at_ = now;
    if (redoing_) {
      ASSIGN_OR_RETURN(leased_, ledger_.ReadUpdate(updates_ + 1));
    } else if (scheduler.planned_update()) {
      ASSIGN_OR_RETURN(leased_, NewUpdate(*scheduler.planned_update(), now));
    } else if (!scheduler.done()) {
      return absl::OkStatus();
    }
  }
  proto::LeaseBatchReply reply;
  if (leased_) {
    ASSIGN_OR_RETURN(*reply.mutable_batch(), BuildBatch(*leased_, inputs_, ledger_));
  }
  dismissed_ = !leased_;
  std::exchange(waiting_, nullptr)(std::move(reply));
  return absl::OkStatus();
}

}  // namespace baton
