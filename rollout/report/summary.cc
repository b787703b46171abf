#include "rollout/report/summary.h"

#include "base/status.h"
#include "rollout/backup/standing.h"
#include "rollout/job/job.h"
#include "rollout/record/checkpoints.h"
#include "rollout/record/rollout.h"
#include "rollout/report/metrics_json.h"

namespace baton {
namespace {

Json MetricOf(const proto::Evaluation* evaluation, const char* name) {
  Json metrics;
  if (evaluation != nullptr) AddMetrics(evaluation->metrics(), "", metrics);
  return metrics[name];
}

}  // namespace

std::string RunSummary::state() const {
  if (progress.state() == proto::Progress::FINISHED) return "finished";
  if (live) return "running";
  if (progress.state() == proto::Progress::STARTED) return "interrupted";
  return progress.state() == proto::Progress::PREEMPTED ? "preempted" : "failed";
}

int64_t RunSummary::step() const { return StepAt(run, progress.position().updates()); }

absl::StatusOr<RunSummary> Summarize(const RunFolder& folder, const Ledger& ledger, bool live) {
  RunSummary summary{.folder = folder, .live = live};
  ASSIGN_OR_RETURN(summary.run, ledger.ReadRun());
  ASSIGN_OR_RETURN(summary.progress, ledger.ReadProgress());
  ASSIGN_OR_RETURN(summary.evaluations, ledger.ReadEvaluations());
  return summary;
}

Json StatusJson(const RunSummary& summary) {
  const proto::Evaluation* first = summary.evaluations.empty() ? nullptr : &summary.evaluations.front();
  const proto::Evaluation* last = summary.evaluations.empty() ? nullptr : &summary.evaluations.back();
  const bool trains = summary.run.kind() == proto::Run::TRAIN;
  Json json = {{"run", summary.folder.root.string()},
               {"kind", trains ? "train" : "eval"},
               {"state", summary.state()},
               {"error", summary.progress.error().empty() ? Json() : Json(summary.progress.error())},
               {"step", summary.step()},
               {"steps", TrainSteps(summary.run)},
               {"rollouts", summary.progress.position().next_rollout()}};
  if (trains) {
    json["eval_before"] = MetricOf(first, "reward_mean");
    json["eval_after"] = MetricOf(summary.state() == "finished" ? last : nullptr, "reward_mean");
    json["checkpoints"] = Json::array();
    for (const proto::Checkpoint& checkpoint : KeptCheckpoints(summary.run, summary.progress)) {
      json["checkpoints"].push_back({{"step", StepAt(summary.run, checkpoint.updates())},
                                     {"path", (summary.folder.checkpoints() / checkpoint.name()).string()}});
    }
    json["model"] = json["checkpoints"].empty() ? Json() : Json(summary.folder.model().string());
    json["branched_from"] = summary.run.has_branch() ? Json(summary.run.branch().parent()) : Json();
  } else {
    json["mean_reward"] = MetricOf(last, "reward_mean");
    json["infra_failures"] = MetricOf(last, "infra_failures");
    json["task_errors"] = MetricOf(last, "task_errors");
  }
  json["incidents"] = std::vector(summary.progress.incidents().begin(), summary.progress.incidents().end());
  const std::optional<backup::Standing> standing = backup::ReadStanding(summary.folder, summary.run.job());
  json["backup"] = standing ? backup::ToJson(*standing) : Json();
  json["adjustments"] = Json::array();
  for (const proto::Adjustment& adjustment : summary.run.adjustments()) {
    json["adjustments"].push_back({{"step", adjustment.step()}, {"set", adjustment.assignment()}});
  }
  json["evaluations"] = Json::array();
  for (const proto::Evaluation& evaluation : summary.evaluations) {
    Json entry = {{"step", evaluation.step()}};
    AddMetrics(evaluation.metrics(), "", entry);
    json["evaluations"].push_back(std::move(entry));
  }
  return json;
}

absl::StatusOr<Json> ResultJson(const RunSummary& summary, const Ledger& ledger) {
  Json json = StatusJson(summary);
  if (summary.run.kind() != proto::Run::EVAL) return json;
  json["results"] = Json::array();
  if (summary.state() != "finished") return json;
  for (const uint64_t id : summary.evaluations.back().rollouts()) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, id));
    ASSIGN_OR_RETURN(const proto::RunTask task, ledger.ReadTask(rollout.dispatched.task()));
    json["results"].push_back({{"task", task.task().id()},
                               {"reward", rollout.reward() ? Json(*rollout.reward()) : Json()},
                               {"end_reason", EndReasonName(rollout.end_reason())},
                               {"note", rollout.verdict->note().empty() ? Json() : Json(rollout.verdict->note())},
                               {"rollout", absl::StrCat(id)}});
  }
  return json;
}

}  // namespace baton
