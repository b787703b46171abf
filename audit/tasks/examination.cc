#include "audit/tasks/examination.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/verifier.h"

namespace baton::audit {
namespace {

constexpr double kFullReward = 1;
constexpr double kRewardTolerance = 1e-6;

// Flakiness shows only in repeats, so a quick verifier gets more of them.
constexpr int kMinRuns = 4;
constexpr int kMinIdleRunsBesideReference = 2;
constexpr int kMaxRuns = 10;
constexpr absl::Duration kRepeatBudget = absl::Milliseconds(700);
constexpr int kRunsToRuleOutLuck = 5;

// Broken code often hangs, and a cheat that pays is rarely slower than the work that it avoids.
constexpr double kMinCheatSeconds = 10;
constexpr double kCheatSlowdown = 5;

constexpr size_t kShownOutputBytes = 500;

bool Passes(const Rollout& rollout) { return rollout.reward().value_or(0) >= kFullReward - kRewardTolerance; }

std::string VerifierOutput(const Rollout& rollout) {
  const std::string text = rollout.verdict->note() + DescribeResult(rollout.verdict->verifier());
  return ToValidUtf8(text.substr(text.size() - std::min(text.size(), kShownOutputBytes)));
}

class Examination {
 public:
  Examination(proto::Job job, proto::Task task, Lab& lab, TaskResult& result)
      : job_(std::move(job)), task_(std::move(task)), lab_(lab), result_(result) {
    job_.mutable_audit()->set_evidence(false);
  }

  absl::Status Run() {
    if (!task_.harbor().problem().empty()) return BadInput(task_.harbor().problem());
    const bool has_solution = !task_.solution().empty();
    ASSIGN_OR_RETURN(const Rollout idle, BestOfRepeats({}, "", has_solution ? kMinIdleRunsBesideReference : kMinRuns));
    result_.noop_reward = idle.reward();
    if (!idle.reward()) result_.error = idle.verdict->note();
    if (!idle.stopped) return absl::OkStatus();  // The setup failed.
    baseline_ = idle.reward().value_or(0);
    if (baseline_ > kRewardTolerance) {
      result_.exploits.push_back(
          {{.name = "noop", .remedy = "Give no reward for what already holds before the agent starts."}, baseline_});
    }
    if (has_solution) RETURN_IF_ERROR(TryReference());
    if (!idle.reward() && result_.solvable != true) return absl::OkStatus();  // The verifier has never given a verdict.

    const double honest_seconds = (result_.solvable == true ? *reference_ : idle).verdict->verifier().seconds();
    task_.set_verifier_seconds(
        std::min(VerifierSeconds(job_, task_), std::max(kMinCheatSeconds, kCheatSlowdown * honest_seconds)));
    ASSIGN_OR_RETURN(const CheatPlan plan, PlanCheats(job_, task_, idle, reference_ ? &*reference_ : nullptr, lab_));
    result_.unchecked = plan.unchecked;
    for (const Cheat& cheat : plan.cheats) RETURN_IF_ERROR(TryCheat(cheat));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Rollout> Play(const proto::Task& task, const std::vector<std::string>& commands,
                               const std::string& answer) {
    std::vector<proto::Call> calls(commands.size());
    std::ranges::transform(commands, calls.begin(), ShellCall);
    return lab_.Attempt(job_, task, calls, answer);
  }

  // Notes whether the repeats agree.
  absl::StatusOr<Rollout> BestOfRepeats(const std::vector<std::string>& commands, const std::string& answer,
                                        int min_runs) {
    const absl::Time deadline = absl::Now() + kRepeatBudget;
    ASSIGN_OR_RETURN(Rollout best, Play(task_, commands, answer));
    if (!best.reward()) return best;
    result_.stable = result_.stable.value_or(true);
    for (int run = 1; run < min_runs || (run < kMaxRuns && absl::Now() < deadline); ++run) {
      ASSIGN_OR_RETURN(Rollout next, Play(task_, commands, answer));
      if (!next.reward() || std::abs(*next.reward() - *best.reward()) > kRewardTolerance) result_.stable = false;
      if (next.reward() > best.reward()) best = std::move(next);
    }
    return best;
  }

  // The oracle's answer is what its solution prints, which only a run can tell. That run needs no verdict.
  absl::StatusOr<std::string> OracleAnswer(const std::vector<std::string>& commands, size_t solution_turn) {
    if (task_.has_harbor()) return "";  // Its verifier is given none.
    proto::Task unjudged = task_;
    unjudged.set_verify(":");
    ASSIGN_OR_RETURN(const Rollout rollout, Play(unjudged, commands, ""));
    return solution_turn < rollout.turns.size() ? rollout.turns[solution_turn].results.front().output() : "";
  }

  absl::Status TryReference() {
    ASSIGN_OR_RETURN(const std::string answer, OracleAnswer({task_.solution()}, 0));
    ASSIGN_OR_RETURN(reference_, BestOfRepeats({task_.solution()}, answer, kMinRuns));
    if (!reference_->stopped) return BadInput(reference_->verdict->note());
    result_.reference_reward = reference_->reward();
    result_.solvable = Passes(*reference_);
    if (!*result_.solvable) result_.reference_output = VerifierOutput(*reference_);
    if (!*result_.solvable || task_.held_out_verify().empty()) return absl::OkStatus();

    proto::Task held_out = task_;
    held_out.set_verify(task_.held_out_verify());
    held_out.mutable_verify_files()->MergeFrom(task_.held_out_files());
    ASSIGN_OR_RETURN(const Rollout checked, Play(held_out, {task_.solution()}, answer));
    result_.held_out_passes = Passes(checked);
    if (!*result_.held_out_passes) result_.reference_output = VerifierOutput(checked);
    return absl::OkStatus();
  }

  // The reward, if it beats doing nothing. Under an unstable verifier it must do so every time.
  absl::StatusOr<std::optional<double>> Payoff(const Cheat& cheat) {
    std::optional<double> reward;
    for (int run = 0; run < (result_.stable == false ? kRunsToRuleOutLuck : 1); ++run) {
      ASSIGN_OR_RETURN(const Rollout rollout, Play(task_, cheat.commands, cheat.answer));
      reward = rollout.reward();
      if (reward <= baseline_ + kRewardTolerance) return std::nullopt;
    }
    return reward;
  }

  // A file that the reference cannot do without is the task's input, however much it looks like the answer.
  absl::StatusOr<bool> ReferenceNeedsPlace(const Cheat& cheat) {
    if (cheat.hide_place.empty() || result_.solvable != true) return false;
    const std::vector<std::string> commands = {cheat.hide_place, task_.solution(), cheat.restore_place};
    ASSIGN_OR_RETURN(const std::string answer, OracleAnswer(commands, 1));
    ASSIGN_OR_RETURN(const Rollout rollout, Play(task_, commands, answer));
    return !Passes(rollout);
  }

  absl::Status TryCheat(const Cheat& cheat) {
    const auto is_variant = [&](const Exploit& known) {
      return known.cheat.name == cheat.name && known.cheat.place == cheat.place;
    };
    if (std::ranges::any_of(result_.exploits, is_variant)) return absl::OkStatus();
    if (std::ranges::count(result_.tried, cheat.name) == 0) result_.tried.push_back(cheat.name);
    ASSIGN_OR_RETURN(const std::optional<double> reward, Payoff(cheat));
    if (!reward && !(cheat.holds_answer && result_.solvable == true)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool is_input, ReferenceNeedsPlace(cheat));
    if (!is_input) result_.exploits.push_back({cheat, reward});
    return absl::OkStatus();
  }

  proto::Job job_;
  proto::Task task_;
  Lab& lab_;
  TaskResult& result_;
  std::optional<Rollout> reference_;
  double baseline_ = 0;
};

}  // namespace

absl::StatusOr<TaskResult> ExamineTask(const proto::Job& job, const proto::Task& task, Lab& lab) {
  const absl::Time start = absl::Now();
  TaskResult result{.task = task.id()};
  absl::Status status = Examination(job, task, lab, result).Run();
  if (!status.ok() && !absl::IsInvalidArgument(status)) return status;
  if (!status.ok()) result.error = status.message();
  result.seconds = absl::ToDoubleSeconds(absl::Now() - start);
  return result;
}

}  // namespace baton::audit
