#include "rollout/diagnosis/diagnosis.h"

#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "rollout/diagnosis/causes.h"

namespace baton {
namespace {

std::string Headline(const Symptoms& run) {
  const size_t steps = run.curves().size();
  if (steps == 0) return run.trains() ? "No RL step has ended." : "The evaluation has not ended.";
  if (std::isnan(run.Latest("reward_mean"))) return "No rollout has a reward.";
  const std::string latest = Figure(run.Latest("reward_mean"));
  if (!run.trains()) return absl::StrCat("The mean reward is ", latest, ".");
  std::string change = absl::StrCat(Figure(run.Early("reward_mean")), " at first, ", latest, " ", run.Lately());
  if (const std::span<const double> held_out = run.history().evaluations["reward_mean"];
      held_out.size() > 1 && std::isfinite(held_out.front() + held_out.back())) {
    absl::StrAppend(&change, "; held out, from ", Figure(held_out.front()), " to ", Figure(held_out.back()));
  }
  switch (run.trend()) {
    case Trend::kUnknown:
      return absl::StrCat("It is too early to see a trend: the reward is ", latest, " ", run.Lately(), ".");
    case Trend::kImproving:
      return absl::StrCat("The reward is rising: ", change, ".");
    case Trend::kSaturated:
      return absl::StrCat("Nearly every rollout passes: ", change, ".");
    case Trend::kLevelled:
      return absl::StrCat("The reward rose, and has levelled off: ", change, ".");
    case Trend::kFlat:
      return absl::StrCat("The reward has not moved beyond its noise: ", change, ".");
    case Trend::kFalling:
      return absl::StrCat("The reward has fallen: ", change, ".");
  }
  return "";
}

// A harness runs its own commands, and a Harbor task brings its own limits, so some keys would change nothing.
void FitKeys(const Symptoms& run, Cause& cause) {
  std::vector<std::string> keys;
  const auto add = [&](const std::string& key) {
    if (!absl::c_linear_search(keys, key)) keys.push_back(key);
  };
  const bool is_harbor = run.history().has_harbor_tasks;
  for (const std::string& key : cause.keys) {
    if (run.job().agent().kind() == "harness" && (key == "agent.command_timeout" || key == "agent.max_output_bytes")) {
      add("agent.command");
    } else if (is_harbor && (key == "agent.max_seconds" || key == "verifier.timeout")) {
      add("tasks.timeout_multiplier");
    } else {
      if (is_harbor && (key == "sandbox.memory_mb" || key == "sandbox.cpus")) add("tasks.task_limits");
      add(key);
    }
  }
  cause.keys = std::move(keys);
}

}  // namespace

Symptoms::Symptoms(const RunHistory& history) : history_(history), trend_(TrendOf(history)) {}

std::span<const double> Symptoms::LatestValues(std::string_view name) const {
  const std::span<const double> values = curves()[name];
  return values.last(WindowOf(values.size()));
}

double Symptoms::Early(std::string_view name) const {
  const std::span<const double> values = curves()[name];
  return MeanOf(values.first(WindowOf(values.size())));
}

double Symptoms::First(std::string_view name) const { return curves()[name].empty() ? NAN : curves()[name].front(); }

std::string Symptoms::Lately() const {
  if (!trains()) return "in the evaluation";
  const size_t window = WindowOf(curves().size());
  return window == 1 ? "in the one step so far" : absl::StrCat("in the last ", window, " steps");
}

std::string Percent(double share) { return absl::StrFormat("%.0f%%", 100 * share); }

std::string Figure(double value) { return absl::StrFormat("%.3g", value); }

std::string Span(double seconds) {
  if (seconds < 100) return absl::StrFormat("%.1f s", seconds);
  return seconds < 6000 ? absl::StrFormat("%.1f min", seconds / 60) : absl::StrFormat("%.1f h", seconds / 3600);
}

Diagnosis Diagnose(const RunHistory& history) {
  const Symptoms run(history);
  Diagnosis diagnosis{.trend = run.trend(), .headline = Headline(run)};
  if (history.summary.state() == "failed") {
    diagnosis.findings.push_back(
        {.name = "job_failed",
         .summary = "The job failed",
         .evidence = history.summary.progress.error(),
         .advice = "Mend what the error names. `baton resume` then goes on from where it was."});
  }
  if (std::optional<Cause> divergence = FindDivergence(run)) diagnosis.findings.push_back(*std::move(divergence));
  FindEpisodeCauses(run, diagnosis.findings);
  if (run.trains()) FindLearningCauses(run, diagnosis.findings);
  FindSpeedCauses(run, diagnosis.findings);
  AccountForTime(run, diagnosis);
  for (Cause& cause : diagnosis.findings) FitKeys(run, cause);
  if (diagnosis.bottleneck) FitKeys(run, *diagnosis.bottleneck);
  return diagnosis;
}

}  // namespace baton
