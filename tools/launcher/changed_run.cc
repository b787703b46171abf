#include "tools/launcher/changed_run.h"

#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status.h"
#include "rollout/job/changes.h"
#include "rollout/job/job.h"
#include "rollout/record/checkpoints.h"
#include "rollout/scheduler/batches.h"
#include "storage/ledger.h"
#include "tools/launcher/new_run.h"
#include "trainer/manifest.h"

namespace baton {
namespace {

absl::StatusOr<proto::Checkpoint> ChooseCheckpoint(const RunFolder& parent, const proto::Run& run,
                                                   const proto::Progress& progress, std::optional<int64_t> step) {
  std::vector<proto::Checkpoint> kept = KeptCheckpoints(run, progress);
  std::erase_if(kept, [&](const proto::Checkpoint& one) { return one.updates() < WarmStartSteps(run); });
  if (kept.empty()) return BadInput(parent.root.string(), " has no checkpoint to branch from");
  if (!step) return kept.back();
  std::vector<int64_t> steps;
  for (const proto::Checkpoint& checkpoint : kept) {
    if (steps.emplace_back(StepAt(run, checkpoint.updates())) == *step) return checkpoint;
  }
  return BadInput(parent.root.string(), " keeps no checkpoint at step ", *step, ", only at ",
                  absl::StrJoin(steps, ", "));
}

// A checkpoint's files never change, so hard links will do where they are possible.
absl::Status CopyCheckpoint(const fs::path& from, const fs::path& to) {
  RETURN_IF_ERROR(CreateFolders(to));
  std::error_code error;
  for (fs::directory_iterator entry(from, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path target = to / entry->path().filename();
    if (entry->is_directory(error)) {
      RETURN_IF_ERROR(CopyCheckpoint(entry->path(), target));
      continue;
    }
    fs::create_hard_link(entry->path(), target, error);
    if (error && !fs::copy_file(entry->path(), target, error)) break;
    RETURN_IF_ERROR(SyncPath(target));
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot copy " + from.string());
  return SyncPath(to);
}

}  // namespace

absl::Status AdjustRun(const RunFolder& folder, const std::vector<std::string>& overrides) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToWrite(folder.ledger(), /*patient=*/true));
  ASSIGN_OR_RETURN(proto::Run run, ledger->ReadRun());
  ASSIGN_OR_RETURN(proto::Progress progress, ledger->ReadProgress());
  const proto::Job before = run.job();
  const int64_t step = StepAt(run, progress.position().updates());
  RETURN_IF_ERROR(OverrideJob(overrides, run.kind(), folder.root.string(), *run.mutable_job()));
  RETURN_IF_ERROR(CheckAdjustment(before, run, step));
  if (run.job().SerializeAsString() == before.SerializeAsString()) return absl::OkStatus();

  for (const std::string& assignment : overrides) {
    proto::Adjustment& adjustment = *run.add_adjustments();
    adjustment.set_step(step);
    adjustment.set_assignment(assignment);
  }
  if (run.job().eval().stop_at() > before.eval().stop_at()) progress.mutable_position()->set_reached_target(false);
  if (progress.state() == proto::Progress::FINISHED &&
      !Scheduler(SchedulerConfigFor(run), progress.position()).done()) {
    progress.set_state(proto::Progress::STARTED);
  }
  ledger->Put(run);
  ledger->Put(progress);
  return ledger->Commit();
}

absl::StatusOr<RunLock> BranchRun(const RunFolder& parent, std::optional<int64_t> step,
                                  const std::vector<std::string>& overrides, const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(parent.ledger()));
  ASSIGN_OR_RETURN(RunInputs inputs, ledger->ReadInputs());
  ASSIGN_OR_RETURN(const proto::Progress parent_progress, ledger->ReadProgress());
  proto::Run& run = inputs.run;
  ASSIGN_OR_RETURN(const proto::Checkpoint checkpoint, ChooseCheckpoint(parent, run, parent_progress, step));
  const proto::Job before = run.job();
  RETURN_IF_ERROR(OverrideJob(overrides, run.kind(), parent.root.string(), *run.mutable_job()));
  RETURN_IF_ERROR(CheckBranch(before, run, StepAt(run, checkpoint.updates())));
  const fs::path source = parent.checkpoints() / checkpoint.name();
  if (const absl::Status whole = VerifyManifest(source); !whole.ok()) return BadInput(whole.message());

  proto::Branch& branch = *run.mutable_branch();
  if (source != parent.branch_point()) {
    ASSIGN_OR_RETURN(const proto::Update update, ledger->ReadUpdate(checkpoint.updates()));
    *branch.mutable_data() = update.data();
    branch.set_next_group(parent_progress.position().next_group());
  }
  branch.set_parent(fs::canonical(parent.root));
  branch.mutable_checkpoint()->set_updates(checkpoint.updates());
  branch.mutable_checkpoint()->set_name(folder.branch_point().filename());
  run.clear_adjustments();
  inputs.demonstrations.clear();
  run.clear_demonstrations();
  proto::Progress progress;
  progress.mutable_position()->set_updates(checkpoint.updates());
  progress.mutable_position()->set_next_group(branch.next_group());
  *progress.mutable_position()->mutable_data() = branch.data();

  ASSIGN_OR_RETURN(RunLock lock, LockNewRun(folder));
  RETURN_IF_ERROR(CopyCheckpoint(source, folder.branch_point()));
  RETURN_IF_ERROR(SyncPath(folder.checkpoints()));
  RETURN_IF_ERROR(Ledger::Create(folder.ledger(), inputs, progress));
  return lock;
}

}  // namespace baton
