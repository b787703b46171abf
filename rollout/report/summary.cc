#include "rollout/report/summary.h"

#include "base/status.h"
#include "rollout/job/job.h"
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
    json["model"] = summary.progress.has_checkpoint() ? Json(summary.folder.model().string()) : Json();
  } else {
    json["mean_reward"] = MetricOf(last, "reward_mean");
    json["infra_failures"] = MetricOf(last, "infra_failures");
    json["task_errors"] = MetricOf(last, "task_errors");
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
  if (summary.evaluations.empty()) return json;
  ASSIGN_OR_RETURN(const RunInputs inputs, ledger.ReadInputs());
  for (const uint64_t id : summary.evaluations.back().rollouts()) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, id));
    json["results"].push_back({{"task", inputs.tasks.at(rollout.dispatched.task()).task().id()},
                               {"reward", rollout.reward() ? Json(*rollout.reward()) : Json()},
                               {"end_reason", EndReasonName(rollout.end_reason())},
                               {"note", rollout.verdict->note().empty() ? Json() : Json(rollout.verdict->note())},
                               {"rollout", absl::StrCat(id)}});
  }
  return json;
}

}  // namespace baton
