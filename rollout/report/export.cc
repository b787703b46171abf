#include "rollout/report/export.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/json.h"
#include "base/status.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/verifier.h"
#include "rollout/job/job.h"
#include "rollout/record/rollout.h"

namespace baton {
namespace {

template <typename T>
Json If(bool present, const T& value) {
  return present ? Json(value) : Json();
}

void AddResult(const proto::ExecResult* result, Json& object) {
  const bool ran = result != nullptr;
  const proto::ExecResult& shown = ran ? *result : proto::ExecResult::default_instance();
  object["output"] = If(ran, shown.output());
  object["exit_code"] = If(ran, shown.exit_code());
  object["timed_out"] = shown.timed_out();
  object["out_of_memory"] = shown.out_of_memory();
  for (const std::string& path : shown.unrecorded_paths()) object["unrecorded_paths"].push_back(path);
}

Json ResultJson(const proto::ExecResult& result) {
  Json object;
  AddResult(&result, object);
  return object;
}

// One entry for each call, and one for a reply that makes none. A reply's text goes with its first entry.
Json TurnsJson(const Rollout& rollout) {
  Json entries = Json::array();
  for (const Turn& turn : rollout.turns) {
    for (int i = 0; i < std::max(1, turn.reply.calls_size()); ++i) {
      Json entry = {{"text", i == 0 ? turn.reply.text() : ""}, {"command", nullptr}};
      if (i < turn.reply.calls_size()) {
        const proto::Call& call = turn.reply.calls(i);
        if (const std::optional<std::string> command = ShellCommandOf(call)) entry["command"] = *command;
        entry["tool"] = call.name();
        entry["arguments"] = ParseJson(call.arguments_json()).value_or(call.arguments_json());
      }
      AddResult(i < std::ssize(turn.results) ? &turn.results[i] : nullptr, entry);
      if (i == 0 && !turn.reply.reasoning().empty()) entry["reasoning"] = turn.reply.reasoning();
      entries.push_back(std::move(entry));
    }
  }
  return entries;
}

// Writing these gains nothing, since the verifier gets its own, but an honest agent has no reason to try.
Json VerifierPathsWritten(const Rollout& rollout) {
  std::set<std::string> paths;
  for (const Turn& turn : rollout.turns) {
    for (const proto::ExecResult& result : turn.results) {
      for (const proto::FileChange& change : result.changes()) {
        if (IsVerifierPath(change.path()) && change.kind() != proto::FileChange::FOLDER) paths.insert(change.path());
      }
    }
  }
  return paths;
}

void AddTokens(const TokenSequence& sequence, Json& object) {
  Json logprobs = Json::array();
  Json versions = Json::array();
  for (int i = 0; i < sequence.size(); ++i) {
    const bool sampled = sequence.weight_versions[i] != 0;
    logprobs.push_back(If(sampled, sequence.logprobs[i]));
    versions.push_back(If(sampled, sequence.weight_versions[i]));
  }
  object["tokens"] = sequence.tokens;
  object["logprobs"] = std::move(logprobs);
  object["weight_versions"] = std::move(versions);
}

// How many of a rollout's sampled tokens were too stale to be trained on.
class MaskedTokens {
 public:
  MaskedTokens(const Ledger& ledger, const proto::Run& run) : ledger_(ledger), run_(run) {}

  absl::StatusOr<int64_t> Count(const Rollout& rollout) {
    if (!rollout.settled || !rollout.settled->has_trained_at_step() || run_.job().train().max_staleness() == 0)
      return 0;
    const int64_t number = WarmStartSteps(run_) + rollout.settled->trained_at_step();
    if (update_.batch().update() != number) {
      ASSIGN_OR_RETURN(update_, ledger_.ReadUpdate(number));
    }
    const int index = std::ranges::find(update_.rollouts(), rollout.id) - update_.rollouts().begin();
    const int prefix = index < update_.stale_prefixes_size() ? update_.stale_prefixes(index) : 0;
    return std::ranges::count_if(rollout.sequence.weight_versions | std::views::take(prefix), std::identity());
  }

 private:
  const Ledger& ledger_;
  const proto::Run& run_;
  proto::Update update_;
};

Json RolloutJson(const Rollout& rollout, const proto::RunTask& task, int64_t masked_tokens) {
  const proto::Settled settled = rollout.settled.value_or(proto::Settled());
  const proto::Verdict verdict = rollout.verdict.value_or(proto::Verdict());
  Json object = {
      {"id", absl::StrCat(rollout.id)},
      {"task", task.task().id()},
      {"data_set", task.data_set()},
      {"group", rollout.dispatched.group()},
      {"sample", rollout.dispatched.sample()},
      {"attempt", rollout.dispatched.attempt()},
      {"held_out", rollout.dispatched.held_out()},
      {"started_after_step", rollout.dispatched.step()},
      {"state", rollout.verdict ? (verdict.has_reward() ? "finished" : "failed") : "running"},
      {"end_reason", If(rollout.verdict.has_value(), EndReasonName(rollout.end_reason()))},
      {"reward", If(verdict.has_reward(), verdict.reward())},
      {"note", If(!verdict.note().empty(), verdict.note())},
      {"trained_at_step", If(settled.has_trained_at_step(), settled.trained_at_step())},
      {"drop_reason",
       settled.has_evaluated_at_step() ? "evaluation" : If(settled.has_drop_reason(), settled.drop_reason())},
      {"masked_tokens", masked_tokens},
      {"sandbox_rebuilds", rollout.rebuilds},
      {"prompt", task.task().prompt()},
      {"turns", TurnsJson(rollout)},
      {"answer", rollout.stopped ? Json(rollout.stopped->answer()) : Json()},
      {"verifier", If(verdict.has_verifier(), ResultJson(verdict.verifier()))},
      {"verifier_paths_written", VerifierPathsWritten(rollout)},
      {"shared_verifier", task.task().shared_verifier()}};
  AddTokens(rollout.sequence, object);
  return object;
}

}  // namespace

absl::Status ExportRollouts(const Ledger& ledger, bool as_array, std::FILE* out) {
  ASSIGN_OR_RETURN(const proto::Run run, ledger.ReadRun());
  MaskedTokens masked_tokens(ledger, run);
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger.ReadProgress());
  const uint64_t count = progress.position().next_rollout();
  if (as_array) std::fputs("[\n", out);
  for (uint64_t id = 0; id < count && std::ferror(out) == 0; ++id) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, id));
    ASSIGN_OR_RETURN(const proto::RunTask task, ledger.ReadTask(rollout.dispatched.task()));
    ASSIGN_OR_RETURN(const int64_t masked, masked_tokens.Count(rollout));
    const std::string line = DumpJson(RolloutJson(rollout, task, masked));
    std::fprintf(out, "%s%s\n", line.c_str(), as_array && id + 1 < count ? "," : "");
  }
  if (as_array) std::fputs("]\n", out);
  return std::fflush(out) == 0 && std::ferror(out) == 0 ? absl::OkStatus() : ErrnoError("cannot write the export");
}

}  // namespace baton
