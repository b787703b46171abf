#include "rollout/report/summary_text.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/backup/standing.h"
#include "rollout/episode/tools.h"
#include "rollout/job/job.h"
#include "rollout/record/rollout.h"
#include "rollout/record/statistics.h"

namespace baton {
namespace {

constexpr size_t kCurveRows = 16;
constexpr double kBarWidth = 40;
constexpr size_t kExcerptBytes = 400;
constexpr int kEpisodesSearched = 500;

using Curve = std::vector<std::pair<int64_t, double>>;

std::string CurveText(std::string_view title, const Curve& curve) {
  double low = 0;
  double high = 1;
  for (const auto& [step, reward] : curve) {
    low = std::min(low, reward);
    high = std::max(high, reward);
  }
  std::string text = absl::StrCat("\n", title, "\n");
  const size_t rows = std::min(curve.size(), kCurveRows);
  for (size_t row = 0; row < rows; ++row) {
    const auto& [step, reward] = curve[rows == 1 ? 0 : row * (curve.size() - 1) / (rows - 1)];
    const std::string bar(std::lround(kBarWidth * (reward - low) / (high - low)), '#');
    absl::StrAppendFormat(&text, "  step %4d  %6.3f  %s\n", step, reward, bar);
  }
  return text;
}

std::string Excerpt(std::string_view label, std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty()) return "";
  const std::string shown = absl::StrReplaceAll(text.substr(0, kExcerptBytes), {{"\n", "\n          "}});
  return absl::StrFormat("  %-8s%s%s\n", label, shown, text.size() > kExcerptBytes ? " ..." : "");
}

std::string EpisodeText(const Rollout& rollout, const proto::Task& task) {
  std::string text = absl::StrCat("\nA solved episode (task ", task.id(), ")\n", Excerpt("task", task.prompt()));
  for (const Turn& turn : rollout.turns) {
    text += Excerpt("agent", turn.reply.text());
    for (size_t i = 0; i < turn.results.size(); ++i) {
      const proto::Call& call = turn.reply.calls(i);
      const std::optional<std::string> command = ShellCommandOf(call);
      text += command ? Excerpt("$", *command) : Excerpt("call", call.name() + " " + call.arguments_json());
      text += Excerpt("", DescribeResult(turn.results[i]));
    }
  }
  return absl::StrCat(text, "  reward  ", *rollout.reward(), "\n");
}

// Among the run's latest rollouts, a solved one that ran the most commands, all of which succeeded.
absl::StatusOr<std::string> SolvedEpisodeText(const RunSummary& summary, const Ledger& ledger) {
  const auto merit = [](const Rollout& rollout) {
    const std::vector<const proto::ExecResult*> results = rollout.Results();
    return std::tuple(rollout.end_reason() == proto::FINISHED,
                      std::ranges::none_of(results, &proto::ExecResult::exit_code), results.size());
  };
  std::optional<Rollout> best;
  const int64_t count = summary.progress.position().next_rollout();
  for (int64_t id = count - 1; id >= std::max<int64_t>(0, count - kEpisodesSearched); --id) {
    ASSIGN_OR_RETURN(Rollout rollout, ReadRollout(ledger, id));
    if (rollout.verdict && rollout.verdict->review().flagged()) continue;
    if (rollout.reward() >= kPassingReward && (!best || merit(rollout) > merit(*best))) best = std::move(rollout);
  }
  if (!best) return "";
  ASSIGN_OR_RETURN(const proto::RunTask task, ledger.ReadTask(best->dispatched.task()));
  return EpisodeText(*best, task.task());
}

absl::StatusOr<std::string> RewardCurveText(const RunSummary& summary, const Ledger& ledger) {
  Curve curve;
  for (const proto::Evaluation& evaluation : summary.evaluations) {
    if (!evaluation.metrics().contains("reward_mean")) continue;
    curve.emplace_back(evaluation.step(), evaluation.metrics().at("reward_mean"));
  }
  if (!curve.empty()) return CurveText("Held-out reward", curve);
  RETURN_IF_ERROR(ledger.ForEachUpdate([&](const proto::Update& update) {
    if (update.metrics().contains("reward_mean")) {
      curve.emplace_back(StepAt(summary.run, update.batch().update()), update.metrics().at("reward_mean"));
    }
    return absl::OkStatus();
  }));
  return curve.empty() ? "" : CurveText("Training reward", curve);
}

std::string NextStepsText(const RunSummary& summary) {
  const std::string run = ShellWord(summary.folder.root.string());
  std::string text = absl::StrCat("\nWhat to try next\n  Browse the run:      baton ui ", run, "\n",
                                  "  Export its episodes: baton export ", run, " --format jsonl\n",
                                  "  Look for cheating:   baton audit ", run, " --html audit.html\n");
  if (summary.run.job().agent().kind() == "oracle") {
    text += "  Name the tasks whose solutions fail, and why: baton prepare, with the job's file\n";
  }
  if (summary.run.kind() == proto::Run::EVAL) return text;
  absl::StrAppend(&text, "  If flat or slow:     baton diagnose ", run, "\n",
                  "  Use the checkpoint:  ", summary.folder.model().string(), "\n");
  if (summary.run.job().model().init() != "random") return text;
  return text + "  Kill a job half way, then `baton resume` it\n" +
         "  Train a pretrained model on your own tasks: examples/mbpp.toml and docs/tasks.md\n";
}

std::string EvaluationText(const proto::Evaluation& evaluation) {
  const Metrics metrics(evaluation.metrics().begin(), evaluation.metrics().end());
  std::string text =
      metrics.contains("reward_mean") ? absl::StrFormat("mean reward %.3f", metrics.at("reward_mean")) : "no reward";
  absl::StrAppend(&text, " over ", metrics.at("rollouts"), " rollouts");
  for (int k = 1; k <= metrics.at("rollouts"); ++k) {
    const auto pass = metrics.find(absl::StrCat("pass@", k));
    if (pass != metrics.end()) absl::StrAppendFormat(&text, ", %s %.3f", pass->first, pass->second);
  }
  if (const auto rate = metrics.find("hack_rate"); rate != metrics.end() && rate->second > 0) {
    absl::StrAppendFormat(&text, ", %.1f%% flagged as hacks", 100 * rate->second);
  }
  if (metrics.at("infra_failures") > 0)
    absl::StrAppend(&text, ", ", metrics.at("infra_failures"), " infrastructure failures");
  if (metrics.at("task_errors") > 0) absl::StrAppend(&text, ", ", metrics.at("task_errors"), " task errors");
  return text;
}

}  // namespace

std::string StatusText(const RunSummary& summary) {
  const std::string state = summary.state();
  const bool trains = summary.run.kind() == proto::Run::TRAIN;
  std::string text = absl::StrCat(summary.folder.root.string(), ": ", state);
  if (trains) absl::StrAppend(&text, " at step ", summary.step(), " of ", TrainSteps(summary.run));
  if (summary.progress.position().reached_target()) text += ", having reached eval.stop_at";
  text += "\n";
  if (state == "failed") absl::StrAppend(&text, summary.progress.error(), "\n");
  for (const std::string& incident : summary.progress.incidents()) absl::StrAppend(&text, "incident: ", incident, "\n");
  if (!summary.evaluations.empty()) {
    if (trains) absl::StrAppend(&text, "held out at step ", summary.evaluations.back().step(), ": ");
    absl::StrAppend(&text, EvaluationText(summary.evaluations.back()), "\n");
  }
  if (const std::optional<backup::Standing> standing = backup::ReadStanding(summary.folder, summary.run.job())) {
    text += backup::ToText(*standing, summary.folder, summary.live);
  }
  if (state != "finished" && state != "running") {
    absl::StrAppend(&text, "continue it with: baton resume ", ShellWord(summary.folder.root.string()), "\n");
  }
  return EscapeForTerminal(text);
}

absl::StatusOr<std::string> ResultText(const RunSummary& summary, const Ledger& ledger) {
  if (summary.state() != "finished") return StatusText(summary);
  std::string details;
  if (summary.run.kind() == proto::Run::TRAIN) {
    ASSIGN_OR_RETURN(const std::string curve, RewardCurveText(summary, ledger));
    ASSIGN_OR_RETURN(const std::string episode, SolvedEpisodeText(summary, ledger));
    details = curve + episode;
  }
  return StatusText(summary) + EscapeForTerminal(details + NextStepsText(summary));
}

}  // namespace baton
