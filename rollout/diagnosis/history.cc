#include "rollout/diagnosis/history.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "rollout/job/job.h"

namespace baton {
namespace {

// A data set is of one kind, so its first task speaks for it.
bool HasHarborTasks(const proto::Run& run, const Ledger& ledger) {
  int64_t first = 0;
  for (const auto* sizes : {&run.train_set_sizes(), &run.eval_set_sizes()}) {
    for (const int64_t size : *sizes) {
      if (size > 0 && ledger.ReadTask(first).value_or(proto::RunTask()).task().has_harbor()) return true;
      first += size;
    }
  }
  return false;
}

}  // namespace

void Curves::Add(int64_t step, int64_t millis, const google::protobuf::Map<std::string, double>& values) {
  for (const auto& [name, value] : values) {
    std::vector<double>& column = metrics[name];
    column.resize(size(), NAN);
    column.push_back(std::isfinite(value) ? value : INFINITY);
  }
  steps.push_back(step);
  unix_millis.push_back(millis);
  for (auto& [name, column] : metrics) column.resize(size(), NAN);
}

std::span<const double> Curves::operator[](std::string_view name) const {
  const auto found = metrics.find(name);
  return found == metrics.end() ? std::span<const double>() : found->second;
}

bool Continues(const Ledger& ledger, const RunHistory& history) {
  const proto::Position& position = history.summary.progress.position();
  const absl::StatusOr<proto::Progress> progress = ledger.ReadProgress();
  if (!progress.ok() || progress->position().next_rollout() < position.next_rollout()) return false;
  const absl::StatusOr<std::vector<proto::Moment>> moments = ledger.ReadMoments();
  if (!history.timeline.sessions.empty() &&
      (!moments.ok() || moments->empty() || moments->front().unix_millis() != history.timeline.sessions[0].start)) {
    return false;
  }
  const Curves& latest = history.steps.size() > 0 ? history.steps : history.warm_start;
  if (latest.size() == 0) return true;
  const absl::StatusOr<proto::Update> last = ledger.ReadUpdate(position.updates());
  return last.ok() && last->unix_millis() == latest.unix_millis.back();
}

absl::StatusOr<RunHistory> ReadHistory(const RunFolder& folder, const Ledger& ledger, bool live, RunHistory earlier) {
  RunHistory history = std::move(earlier);
  const int64_t known = history.summary.progress.position().updates();
  const bool is_first_read = !history.summary.run.has_job();
  ASSIGN_OR_RETURN(history.summary, Summarize(folder, ledger, live));
  const proto::Run& run = history.summary.run;
  if (is_first_read) history.has_harbor_tasks = HasHarborTasks(run, ledger);
  const auto add = [&](const proto::Update& update) {
    const int64_t number = update.batch().update();
    if (number <= WarmStartSteps(run)) {
      history.warm_start.Add(number, update.unix_millis(), update.metrics());
    } else {
      history.steps.Add(StepAt(run, number), update.unix_millis(), update.metrics());
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ledger.ForEachUpdate(add, known + 1));
  history.evaluations = {};
  for (const proto::Evaluation& evaluation : history.summary.evaluations) {
    history.evaluations.Add(evaluation.step(), evaluation.unix_millis(), evaluation.metrics());
  }
  int64_t last_active = live ? absl::ToUnixMillis(absl::Now()) : ledger.ReadLastActive();
  for (const Curves* curves : {&history.warm_start, &history.steps, &history.evaluations}) {
    if (curves->size() > 0) last_active = std::max(last_active, curves->unix_millis.back());
  }
  ASSIGN_OR_RETURN(const std::vector<proto::Moment> moments, ledger.ReadMoments());
  history.timeline = FoldMoments(moments, run, live, last_active);
  return history;
}

}  // namespace baton
