#include "rollout/verify/verify.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "rollout/job/job.h"
#include "rollout/job/servers.h"
#include "rollout/record/rollout.h"
#include "rollout/record/staleness.h"
#include "rollout/scheduler/task_mix.h"

namespace baton {
namespace {

class Verifier {
 public:
  explicit Verifier(const Ledger& ledger) : ledger_(ledger) {}

  Verification Run() && {
    Note(ledger_.CheckFiles());
    Note(CheckAll());
    return std::move(result_);
  }

 private:
  template <typename... Pieces>
  void Expect(bool holds, const char* kind, const Pieces&... detail) {
    if (!holds) result_.Add(kind, absl::StrCat(detail...));
  }

  void Note(const absl::Status& status) { Expect(status.ok(), "damage", status.message()); }

  absl::Status CheckAll() {
    Expect(!ledger_.lost_commits(), "damage", "the ledger's last commits are missing");
    ASSIGN_OR_RETURN(run_, ledger_.ReadRun());
    ASSIGN_OR_RETURN(progress_, ledger_.ReadProgress());
    ASSIGN_OR_RETURN(const std::vector<uint64_t> open, ledger_.ReadOpenRollouts());
    const uint64_t rollouts = progress_.position().next_rollout();
    Expect(open.empty() || open.back() < rollouts, "rollout_lost",
           "an open rollout is beyond the scheduler's position");
    Expect(open.empty() || progress_.state() != proto::Progress::FINISHED, "rollout_lost", "the run has finished, but ",
           open.size(), " rollouts are neither trained nor dropped");
    for (int64_t number = run_.branch().checkpoint().updates() + 1; number <= progress_.position().updates();
         ++number) {
      Note(CheckUpdate(number));
    }
    for (uint64_t id = 0; id < rollouts; ++id) Note(CheckRollout(id, std::ranges::binary_search(open, id)));
    for (const auto& [id, step] : batched_)
      Expect(false, "damage", "step ", step, " names the unreadable rollout ", id);
    CheckDataPosition();
    return CheckEvaluations();
  }

  absl::Status CheckUpdate(int64_t number) {
    ASSIGN_OR_RETURN(const proto::Update update, ledger_.ReadUpdate(number));
    ++result_.updates;
    const int64_t step = StepAt(run_, number);
    const proto::Job::Train& train = run_.job().train();
    const int size = step > 0 ? train.prompts_per_step() * train.group_size() : 0;
    const bool whole =
        update.rollouts_size() == size && update.advantages_size() == size && update.stale_prefixes_size() == size;
    Expect(whole, "wrong_batch", "step ", step, " does not hold ", size, " rollouts");
    StalenessMeter meter(ledger_, number, train.max_staleness());
    uint64_t group = 0;
    for (int i = 0; whole && i < size; ++i) {
      const uint64_t id = update.rollouts(i);
      const auto [earlier, is_first] = batched_.emplace(id, step);
      Expect(is_first, "trained_twice", "rollout ", id, " is in step ", earlier->second, " and in step ", step);
      ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger_, id));
      if (i % train.group_size() == 0) group = rollout.dispatched.group();
      Expect(
          rollout.dispatched.group() == group && !rollout.dispatched.held_out() && std::isfinite(update.advantages(i)),
          "wrong_batch", "rollout ", id, " does not belong in its place in step ", step);
      Expect(rollout.reward().has_value(), "failure_scored", "rollout ", id, " has no reward, but is in step ", step);
      for (int sequence = 0; sequence < rollout.sequence_count(); ++sequence) {
        ASSIGN_OR_RETURN(const int32_t stale_prefix, meter.Add(rollout.SequenceAt(sequence)));
        const int32_t masked_prefix = StalePrefix(update, i, sequence);
        Expect(masked_prefix == stale_prefix, "wrong_mask", "step ", step, " masks rollout ", id, " up to position ",
               masked_prefix, ", but its tokens are stale up to ", stale_prefix);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckRollout(uint64_t id, bool open) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger_, id));
    ++result_.rollouts;
    const proto::Dispatched& dispatched = rollout.dispatched;
    const proto::Settled settled = rollout.settled.value_or(proto::Settled());
    ASSIGN_OR_RETURN(const proto::RunTask task, ledger_.ReadTask(dispatched.task()));
    for (const proto::Context::Image& image : rollout.sequence.images)
      Note(ImageFile(rollout, task.task(), image).status());
    Expect(open != rollout.settled.has_value(), "rollout_lost", "rollout ", id, " is ",
           open ? "both open and settled" : "neither open nor settled");
    Expect(!rollout.settled || settled.has_trained_at_step() || settled.has_evaluated_at_step() ||
               !settled.drop_reason().empty(),
           "rollout_lost", "rollout ", id, " was dropped without a reason");
    const auto batch = batched_.extract(id);
    const int64_t batch_step = batch.empty() ? 0 : batch.mapped();
    Expect(settled.trained_at_step() == batch_step, batch.empty() ? "rollout_lost" : "trained_twice", "rollout ", id,
           " counts as trained at step ", settled.trained_at_step(), ", but its batch is that of step ", batch_step);
    if (rollout.verdict) {
      const bool failed = rollout.verdict->failure() != proto::RUNNING;
      Expect(failed != rollout.verdict->has_reward(), "failure_scored", "rollout ", id, " has ",
             failed ? "both a failure and a reward" : "neither a failure nor a reward");
    }
    Expect(attempts_.emplace(dispatched.group(), dispatched.sample(), dispatched.attempt()).second, "sampled_twice",
           "rollout ", id, " repeats an earlier one's group, sample and attempt");
    if (!dispatched.held_out() && dispatched.sample() == 0 && dispatched.attempt() == 0) ++groups_started_;
    if (!dispatched.held_out() && dispatched.sample() == 0 && settled.drop_reason() == "job_finished")
      ++groups_returned_;
    result_.sampled_tokens += rollout.SampledTokens();
    // An endpoint may overshoot the limit that it was given.
    Expect((UsesEndpoint(run_.job()) || rollout.SampledTokens() <= run_.job().agent().max_tokens()) &&
               std::ssize(rollout.turns) <= run_.job().agent().max_turns(),
           "over_budget", "rollout ", id, " has more tokens or turns than the job allows");
    CheckHarness(rollout);
    for (int i = 0; i < rollout.sequence_count(); ++i) RETURN_IF_ERROR(CheckTokens(rollout, rollout.SequenceAt(i)));
    return absl::OkStatus();
  }

  void CheckHarness(const Rollout& rollout) {
    absl::flat_hash_set<std::string_view> sampled_for;
    for (const proto::HarnessStep& step : rollout.harness_steps) {
      Expect(!step.has_request() || sampled_for.insert(step.request_digest()).second, "sampled_twice", "rollout ",
             rollout.id, " has two replies to one request of its harness");
    }
  }

  absl::Status CheckTokens(const Rollout& rollout, const TokenSequence& sequence) {
    uint64_t version = 0;
    int last_sampled = 0;
    for (int position = 0; position < sequence.size(); ++position) {
      if (sequence.weight_versions[position] == 0) continue;
      last_sampled = position;
      if (sequence.weight_versions[position] == version) continue;
      Expect(sequence.weight_versions[position] > version, "wrong_weights", "rollout ", rollout.id,
             " goes back to older weights at position ", position);
      version = sequence.weight_versions[position];
      ASSIGN_OR_RETURN(const proto::WeightVersion weights, ledger_.ReadWeights(version));
      const int64_t step = StepAt(run_, weights.updates());
      Expect(rollout.dispatched.held_out() ? step == rollout.dispatched.step() : step >= rollout.dispatched.step(),
             "wrong_weights", "rollout ", rollout.id, " began after step ", rollout.dispatched.step(),
             ", but has tokens from step ", step);
    }
    const int rows = sequence.routing.positions();
    Expect(rows == 0 || (rows >= last_sampled && sequence.routing.experts_size() % rows == 0), "wrong_routing",
           "rollout ", rollout.id, " does not have one routing row for each position");
    return absl::OkStatus();
  }

  // A prompt that was skipped or drawn again shows as a difference between the position and the groups.
  void CheckDataPosition() {
    const int64_t prompts = PromptsDrawn(progress_.position().data()) - PromptsDrawn(run_.branch().data());
    Expect(prompts == groups_started_ - groups_returned_, "prompt_lost", prompts, " prompts were drawn, but ",
           groups_started_ - groups_returned_, " groups were started");
  }

  absl::Status CheckEvaluations() {
    ASSIGN_OR_RETURN(const std::vector<proto::Evaluation> evaluations, ledger_.ReadEvaluations());
    for (const proto::Evaluation& evaluation : evaluations) {
      Expect(evaluation.rollouts_size() == run_.eval_tasks() * run_.job().eval().samples(), "rollout_lost",
             "the evaluation at step ", evaluation.step(), " has ", evaluation.rollouts_size(), " rollouts");
    }
    return absl::OkStatus();
  }

  const Ledger& ledger_;
  proto::Run run_;
  proto::Progress progress_;
  Verification result_;
  absl::flat_hash_map<uint64_t, int64_t> batched_;  // Rollouts that a step names, until they have been checked.
  absl::flat_hash_set<std::tuple<uint64_t, int, int>> attempts_;
  int64_t groups_started_ = 0;
  int64_t groups_returned_ = 0;
};

}  // namespace

Verification VerifyRecord(const Ledger& ledger) { return Verifier(ledger).Run(); }

}  // namespace baton
