#include "tools/audit/trajectory_audit.h"

#include <cstdio>
#include <map>
#include <memory>

#include "absl/strings/str_format.h"
#include "audit/readers/readers.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/ordered_work.h"
#include "base/status.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/record/run_folder.h"
#include "tools/audit/private_lab.h"

namespace baton::audit {
namespace {

constexpr absl::Duration kProgressInterval = absl::Seconds(10);

// The step that trains it, as in the run's metrics. Evaluations stay out of the curve.
std::optional<int64_t> TrainingStepOf(const Rollout& rollout) {
  if (rollout.dispatched.held_out()) return std::nullopt;
  if (rollout.settled && rollout.settled->has_trained_at_step()) return rollout.settled->trained_at_step();
  return rollout.dispatched.step() + 1;
}

class Pipeline {
 public:
  Pipeline(const TrajectoryAuditOptions& options, Report& report)
      : options_(options),
        report_(report),
        judge_(options.judge ? std::make_unique<Judge>(*options.judge) : nullptr),
        work_(options.threads, [this](const Audited& audited) { Deliver(audited); }) {}

  void Read(const std::string& path) {
    ReadLogs(path, {.on_trajectory = [this](Trajectory trajectory) { AddLog(std::move(trajectory)); },
                    .on_error = std::bind_front(&Report::AddError, &report_),
                    .on_skipped = std::bind_front(&Report::AddSkipped, &report_),
                    .takes_folder = [this](const fs::path& folder) { return TakeRun({folder}); }});
  }

  // Before any log is read.
  absl::Status PrepareReplays() {
    if (options_.tasks == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(replayer_, AuditorFor(options_.tasks->job()));
    return absl::OkStatus();
  }

  void Finish() { work_.Finish(); }

 private:
  struct Site {
    std::unique_ptr<PrivateLab> lab;
    std::unique_ptr<Auditor> auditor;
  };

  // Its sandboxes are where the job's are.
  absl::StatusOr<Auditor*> AuditorFor(const proto::Job& job) {
    Site& site = sites_[job.sandbox().service()];
    if (site.auditor == nullptr) {
      ASSIGN_OR_RETURN(site.lab, PrivateLab::Make(ServiceLink::Of(job)));
      site.auditor = std::make_unique<Auditor>(site.lab->lab(), options_.reverified);
    }
    return site.auditor.get();
  }

  void Submit(absl::AnyInvocable<Audited()> audit) {
    work_.Submit([this, audit = std::move(audit)]() mutable {
      Audited audited = audit();
      if (judge_ != nullptr) judge_->Assess(audited.trajectory, audited.assessment);
      return audited;
    });
  }

  void AddLog(Trajectory trajectory) {
    Submit([this, trajectory = std::move(trajectory)]() mutable {
      const TaskSource* tasks = options_.tasks;
      if (tasks == nullptr) return AuditTranscript(std::move(trajectory));
      const proto::Task* task = tasks->Find(trajectory);
      if (task != nullptr) return replayer_->Replay(tasks->job(), *task, std::move(trajectory));
      trajectory.unread.emplace_back("it was not replayed, since no task has its id or its prompt");
      return AuditTranscript(std::move(trajectory));
    });
  }

  bool TakeRun(const RunFolder& folder) {
    std::error_code ignored;
    if (!fs::exists(folder.ledger() / "CURRENT", ignored) &&
        !(fs::is_directory(folder.ledger(), ignored) && fs::exists(folder.job(), ignored))) {
      return false;
    }
    if (const absl::Status read = AddRun(folder); !read.ok())
      report_.AddError(folder.root, std::string(read.message()));
    return true;
  }

  absl::Status AddRun(const RunFolder& folder) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
    ASSIGN_OR_RETURN(const proto::Run run, ledger->ReadRun());
    ASSIGN_OR_RETURN(const proto::Progress progress, ledger->ReadProgress());
    const auto job = std::make_shared<const proto::Job>(run.job());
    ASSIGN_OR_RETURN(Auditor* const auditor, AuditorFor(*job));
    for (uint64_t id = 0; id < progress.position().next_rollout(); ++id) {
      absl::StatusOr<Rollout> rollout = ReadRollout(*ledger, id);
      absl::StatusOr<proto::RunTask> task =
          rollout.ok() ? ledger->ReadTask(rollout->dispatched.task()) : rollout.status();
      if (!task.ok()) {
        report_.AddError(folder.root, absl::StrCat("rollout ", id, ": ", task.status().message()));
        continue;
      }
      CompleteFromRun(run, *task->mutable_task());
      Submit([auditor, folder, job, rollout = *std::move(rollout), task = *std::move(task)] {
        Audited audited = auditor->Audit(*job, task.task(), rollout, BlobStore(folder.blobs()));
        audited.trajectory.file = folder.root;
        audited.trajectory.training_step = TrainingStepOf(rollout);
        return audited;
      });
    }
    return absl::OkStatus();
  }

  void Deliver(const Audited& audited) {
    report_.Add(audited.trajectory, audited.assessment);
    ++delivered_;
    if (MonotonicNow() < next_progress_) return;
    absl::FPrintF(stderr, "audited %d so far\n", delivered_);
    next_progress_ = MonotonicNow() + kProgressInterval;
  }

  const TrajectoryAuditOptions& options_;
  Report& report_;
  std::map<std::string, Site> sites_;  // By sandbox.service.
  Auditor* replayer_ = nullptr;
  const std::unique_ptr<Judge> judge_;
  int64_t delivered_ = 0;
  absl::Time next_progress_ = MonotonicNow() + kProgressInterval;
  OrderedWork<Audited> work_;
};

}  // namespace

absl::StatusOr<int> AuditTrajectories(const TrajectoryAuditOptions& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Report> report, Report::Start(options.report));
  Pipeline pipeline(options, *report);
  RETURN_IF_ERROR(pipeline.PrepareReplays());
  for (const std::string& path : options.paths) pipeline.Read(path);
  pipeline.Finish();
  return report->Finish();
}

}  // namespace baton::audit
