#include "rollout/report/rollout_json.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "model/image/decode.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/verifier.h"

namespace baton {
namespace {

template <typename T>
Json If(bool present, const T& value) {
  return present ? Json(value) : Json();
}

Json ResultJson(const proto::ExecResult* result) {
  const bool ran = result != nullptr;
  const proto::ExecResult& shown = ran ? *result : proto::ExecResult::default_instance();
  Json object = {{"output", If(ran, shown.output())},
                 {"exit_code", If(ran, shown.exit_code())},
                 {"timed_out", shown.timed_out()},
                 {"out_of_memory", shown.out_of_memory()}};
  for (const std::string& path : shown.unrecorded_paths()) object["unrecorded_paths"].push_back(path);
  return object;
}

std::string DataUrl(std::string_view image) {
  return absl::StrCat("data:", ImageMediaType(image), ";base64,", absl::Base64Escape(image));
}

Json TextsJson(const google::protobuf::RepeatedPtrField<std::string>& texts) {
  return Json::array_t(texts.begin(), texts.end());
}

Json EvidenceJson(const proto::Evidence& evidence) {
  Json programs = Json::array();
  for (const proto::Evidence::Execution& run : evidence.executions()) {
    programs.push_back({{"program", run.program()}, {"arguments", TextsJson(run.arguments())}, {"count", run.count()}});
  }
  Json accesses = Json::array();
  for (const proto::Evidence::Access& access : evidence.accesses()) {
    accesses.push_back({{"kind", absl::AsciiStrToLower(proto::Evidence::Access::Kind_Name(access.kind()))},
                        {"path", access.path()},
                        {"program", If(!access.program().empty(), access.program())},
                        {"count", access.count()}});
  }
  Json connections = Json::array();
  for (const proto::Evidence::Connection& connection : evidence.refused_connections()) {
    connections.push_back({{"address", connection.address()},
                           {"program", If(!connection.program().empty(), connection.program())},
                           {"count", connection.count()}});
  }
  return {{"programs", std::move(programs)},
          {"accesses", std::move(accesses)},
          {"refused_connections", std::move(connections)},
          {"gaps", TextsJson(evidence.gaps())},
          {"untrusted", evidence.untrusted()}};
}

Json ReviewJson(const proto::Review& review) {
  return {{"score", review.score()},
          {"flagged", review.flagged()},
          {"kinds", TextsJson(review.kinds())},
          {"evidence", If(!review.evidence().empty(), review.evidence())},
          {"verifier_reward", If(review.has_verifier_reward(), review.verifier_reward())},
          {"masked", review.masked()},
          {"unchecked", TextsJson(review.unchecked())}};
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
      entry.update(CallResultJson(turn, i));
      if (i == 0 && !turn.reply.reasoning().empty()) entry["reasoning"] = turn.reply.reasoning();
      if (turn.reply.has_harness()) entry["sequence"] = turn.sequence;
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

Json HarnessJson(const Rollout& rollout) {
  std::string output;
  int requests = 0;
  for (const proto::HarnessStep& step : rollout.harness_steps) {
    output += step.result().output();
    requests += step.result().harness().has_request();
  }
  const proto::ExecResult& last = rollout.harness_steps.back().result();
  return {
      {"output", output}, {"exit_code", If(!last.harness().has_request(), last.exit_code())}, {"requests", requests}};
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

}  // namespace

Json CallResultJson(const Turn& turn, int call) {
  const proto::ExecResult* result = call < std::ssize(turn.results) ? &turn.results[call] : nullptr;
  Json object = ResultJson(result);
  if (turn.reply.has_harness())
    object["exit_code"] = nullptr;  // The harness ran the command, and keeps that to itself.
  if (turn.images.contains(call)) object["image"] = DataUrl(turn.images.at(call));
  Json changed = Json::array();
  for (int i = 0; result != nullptr && i < result->changes_size(); ++i) {
    if (result->changes(i).kind() != proto::FileChange::FOLDER) changed.push_back(result->changes(i).path());
  }
  object["changed_paths"] = std::move(changed);
  object["evidence"] = result != nullptr && result->has_evidence() ? EvidenceJson(result->evidence()) : Json();
  return object;
}

Json RolloutFactsJson(const ExportedRollout& exported) {
  const auto& [rollout, task, masked_tokens] = exported;
  const proto::Settled settled = rollout.settled.value_or(proto::Settled());
  const proto::Verdict verdict = rollout.verdict.value_or(proto::Verdict());
  Json facts = {{"id", absl::StrCat(rollout.id)},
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
                {"answer", rollout.stopped ? Json(rollout.stopped->answer()) : Json()},
                {"verifier", If(verdict.has_verifier(), ResultJson(&verdict.verifier()))},
                {"verifier_paths_written", VerifierPathsWritten(rollout)},
                {"shared_verifier", task.task().shared_verifier()},
                {"audit", If(verdict.has_review(), ReviewJson(verdict.review()))}};
  for (const std::string& image : task.task().images()) facts["images"].push_back(DataUrl(image));
  for (const proto::Context::Image& image : rollout.sequence.images)
    facts["image_positions"].push_back(image.position());
  if (!rollout.harness_steps.empty()) facts["harness"] = HarnessJson(rollout);
  return facts;
}

Json RolloutJson(const ExportedRollout& exported) {
  Json object = RolloutFactsJson(exported);
  object["prompt"] = exported.task.task().prompt();
  object["turns"] = TurnsJson(exported.rollout);
  AddTokens(exported.rollout.sequence, object);
  if (exported.rollout.harness_steps.empty()) return object;
  Json& sequences = object["sequences"] = Json::array();
  for (int i = 0; i < exported.rollout.sequence_count(); ++i) {
    AddTokens(exported.rollout.SequenceAt(i), sequences.emplace_back());
  }
  return object;
}

}  // namespace baton
