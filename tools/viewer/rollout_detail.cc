#include "tools/viewer/rollout_detail.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/job/job.h"
#include "rollout/record/staleness.h"
#include "rollout/report/rollout_json.h"
#include "tools/viewer/file_diffs.h"
#include "tools/viewer/rollout_index.h"

namespace baton::viewer {
namespace {

// A rollout, and its place in the step that trained on it, if one has.
struct PlacedRollout {
  Rollout rollout;
  proto::Update update;
  std::optional<int> index;

  Json advantage() const { return index ? Json(update.advantages(*index)) : Json(); }
  int32_t stale_prefix(int sequence) const { return index ? StalePrefix(update, *index, sequence) : 0; }
};

absl::StatusOr<PlacedRollout> ReadPlaced(const Snapshot& snapshot, uint64_t id) {
  if (id >= snapshot.rollouts()) return absl::NotFoundError(absl::StrCat("this run has no rollout ", id));
  PlacedRollout placed;
  ASSIGN_OR_RETURN(placed.rollout, ReadRollout(*snapshot.ledger, id));
  if (!placed.rollout.settled || !placed.rollout.settled->has_trained_at_step()) return placed;
  ASSIGN_OR_RETURN(placed.update, snapshot.ledger->ReadUpdate(WarmStartSteps(snapshot.run()) + StepOf(placed.rollout)));
  const int index =
      static_cast<int>(std::ranges::find(placed.update.rollouts(), id) - placed.update.rollouts().begin());
  if (index < placed.update.advantages_size()) placed.index = index;
  return placed;
}

// A group's first attempts have consecutive ids. A retry is far from them, and is found through the step.
Json GroupJson(const Snapshot& snapshot, const PlacedRollout& placed) {
  constexpr int kMostListed = 64;
  const proto::Dispatched& dispatched = placed.rollout.dispatched;
  const proto::Job& job = snapshot.run().job();
  const int size = dispatched.held_out() ? job.eval().samples() : job.train().group_size();
  const int skipped = std::max(0, std::min(dispatched.sample() - kMostListed / 2, size - kMostListed));
  std::set<uint64_t> ids = {placed.rollout.id};
  for (int sample = skipped; sample < std::min(size, skipped + kMostListed); ++sample) {
    const int offset = sample - dispatched.sample();
    if (!placed.index) {
      ids.insert(placed.rollout.id + offset);
    } else if (*placed.index + offset >= 0 && *placed.index + offset < placed.update.rollouts_size()) {
      ids.insert(placed.update.rollouts(*placed.index + offset));
    }
  }
  Json members = Json::array();
  for (const uint64_t id : ids) {
    if (id >= snapshot.rollouts()) continue;
    const IndexRow row = snapshot.index->Row(snapshot, id);
    if (row.task != dispatched.task()) continue;
    members.push_back(
        {{"id", id}, {"reward", row.reward ? Json(*row.reward) : Json()}, {"flagged", !row.audit_kinds.empty()}});
  }
  return members;
}

// What comes before the prompt. A task's own system prompt replaces the job's.
Json EarlierMessagesJson(const proto::Job& job, const proto::Task& task) {
  Json messages = Json::array();
  const auto add = [&](proto::TaskMessage::Role role, const std::string& text) {
    messages.push_back({{"role", absl::AsciiStrToLower(proto::TaskMessage::Role_Name(role))}, {"text", text}});
  };
  const bool has_own =
      !task.earlier_messages().empty() && task.earlier_messages(0).role() == proto::TaskMessage::SYSTEM;
  if (job.agent().kind() == "harness") return messages;  // It brings its own.
  if (!has_own && !job.agent().system_prompt().empty()) add(proto::TaskMessage::SYSTEM, job.agent().system_prompt());
  for (const proto::TaskMessage& message : task.earlier_messages()) add(message.role(), message.text());
  return messages;
}

Json FindingsJson(const Rollout& rollout) {
  Json findings = Json::array();
  if (!rollout.verdict) return findings;
  for (const proto::Review::Finding& finding : rollout.verdict->review().findings()) {
    findings.push_back({{"kind", finding.kind()},
                        {"description", finding.description()},
                        {"score", finding.score()},
                        {"turn", finding.has_turn() ? Json(finding.turn()) : Json()},
                        {"evidence", finding.evidence()},
                        {"path", finding.path()},
                        {"excerpt", finding.excerpt()},
                        {"excerpt_is_diff", finding.excerpt_is_diff()},
                        {"proven", finding.proven()}});
  }
  return findings;
}

// `turns` has an entry for each call, and one for a reply that makes none.
void AddToTurns(const Rollout& rollout, FileDiffs diffs, Json& turns) {
  if (rollout.setup) diffs.Skip(*rollout.setup);
  size_t number = 0;
  for (const Turn& turn : rollout.turns) {
    turns.at(number)["unparsed_call"] = turn.reply.unparsed_call();
    for (size_t i = 0; i < turn.results.size(); ++i) {
      Json& entry = turns.at(number + i);
      entry["seconds"] = turn.results[i].seconds();
      entry["omitted_bytes"] = turn.results[i].omitted_bytes();
      entry["files"] = diffs.Describe(turn.results[i]);
    }
    number += std::max(1, turn.reply.calls_size());
  }
}

// A character that is split over several tokens goes to the last of them.
Json TextsOf(const std::vector<int32_t>& ids, const Tokenizer& tokenizer) {
  constexpr size_t kMostPartialBytes = 3;
  Json texts = Json::array();
  std::string pending;
  for (size_t i = 0; i < ids.size(); ++i) {
    pending += tokenizer.Bytes(ids[i]);
    size_t whole = ValidUtf8Prefix(pending);
    const std::string_view next = i + 1 < ids.size() ? tokenizer.Bytes(ids[i + 1]) : "";
    const bool goes_on = !next.empty() && (next.front() & 0xc0) == 0x80;
    if (!goes_on || pending.size() - whole > kMostPartialBytes) whole = pending.size();
    texts.push_back(ToValidUtf8(std::string_view(pending).substr(0, whole)));
    pending.erase(0, whole);
  }
  return texts;
}

const char* MaskAt(const PlacedRollout& placed, const TokenSequence& sequence, int32_t stale_prefix, int32_t position) {
  if (sequence.weight_versions[position] == 0) return "given";
  if (placed.rollout.verdict && placed.rollout.verdict->review().masked()) return "audit";
  if (!placed.index) return "sampled";
  return position < stale_prefix ? "stale" : "trained";
}

}  // namespace

absl::StatusOr<Json> RolloutDetailJson(const Snapshot& snapshot, uint64_t id) {
  ASSIGN_OR_RETURN(const PlacedRollout placed, ReadPlaced(snapshot, id));
  const Rollout& rollout = placed.rollout;
  ASSIGN_OR_RETURN(const proto::RunTask task, snapshot.ledger->ReadTask(rollout.dispatched.task()));
  Json json = RolloutJson({.rollout = rollout, .task = task});
  for (const char* field : {"tokens", "logprobs", "weight_versions", "sequences", "masked_tokens"}) json.erase(field);
  AddToTurns(rollout, FileDiffs(task.task(), BlobStore(snapshot.history.summary.folder.blobs())), json.at("turns"));
  json["earlier_messages"] = EarlierMessagesJson(snapshot.run().job(), task.task());
  json["step"] = StepOf(rollout);
  json["advantage"] = placed.advantage();
  json["sampled_tokens"] = rollout.SampledTokens();
  json["has_tokens"] = rollout.sequence.size() > 0;
  json["is_final"] = rollout.settled.has_value();
  json["times"] = {{"started", rollout.times.start_millis},
                   {"sampling", rollout.times.sampling_seconds},
                   {"sandbox", rollout.times.sandbox_seconds},
                   {"verifier", rollout.times.verifier_seconds}};
  json["setup"] =
      rollout.setup ? Json({{"output", rollout.setup->output()}, {"exit_code", rollout.setup->exit_code()}}) : Json();
  json["group_members"] = GroupJson(snapshot, placed);
  json["findings"] = FindingsJson(rollout);
  return json;
}

absl::StatusOr<Json> RolloutTokensJson(const Snapshot& snapshot, uint64_t id,
                                       const absl::StatusOr<Tokenizer>& tokenizer) {
  ASSIGN_OR_RETURN(const PlacedRollout placed, ReadPlaced(snapshot, id));
  Json sequences = Json::array();
  for (int number = 0; number < placed.rollout.sequence_count(); ++number) {
    const TokenSequence& sequence = placed.rollout.SequenceAt(number);
    const int32_t stale_prefix = placed.stale_prefix(number);
    Json masks = Json::array();
    for (int32_t i = 0; i < sequence.size(); ++i) masks.push_back(MaskAt(placed, sequence, stale_prefix, i));
    sequences.push_back({{"ids", sequence.tokens},
                         {"texts", tokenizer.ok() ? TextsOf(sequence.tokens, *tokenizer) : Json()},
                         {"logprobs", sequence.logprobs},
                         {"weight_versions", sequence.weight_versions},
                         {"masks", std::move(masks)}});
  }
  return Json{{"advantage", placed.advantage()},
              {"tokenizer_error", tokenizer.ok() ? Json() : Json(tokenizer.status().message())},
              {"sequences", std::move(sequences)}};
}

}  // namespace baton::viewer
