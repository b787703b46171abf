#include "rollout/report/atif_json.h"

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/str_cat.h"
#include "rollout/job/job.h"

namespace baton {
namespace {

struct TokenRange {
  int32_t begin;
  int32_t end;
};

template <typename T>
Json SliceJson(const std::vector<T>& values, TokenRange range) {
  const std::span slice = std::span(values).subspan(range.begin, range.end - range.begin);
  return Json::array_t(slice.begin(), slice.end());
}

Json ReplyMetricsJson(const TokenSequence& sequence, TokenRange reply) {
  return {{"prompt_tokens", reply.begin},
          {"completion_tokens", reply.end - reply.begin},
          {"prompt_token_ids", SliceJson(sequence.tokens, {0, reply.begin})},
          {"completion_token_ids", SliceJson(sequence.tokens, reply)},
          {"logprobs", SliceJson(sequence.logprobs, reply)},
          {"extra", {{"weight_versions", SliceJson(sequence.weight_versions, reply)}}}};
}

Json ToolCallJson(const std::string& id, const proto::Call& call) {
  Json object = {{"tool_call_id", id},
                 {"function_name", call.name()},
                 {"arguments", ParseJson(call.arguments_json()).value_or(nullptr)}};
  if (!object["arguments"].is_object()) {
    object["arguments"] = Json::object();
    object["extra"] = {{"raw_arguments", call.arguments_json()}};
  }
  return object;
}

// A call is named after its index in the `turns` of the other format, which is what findings cite.
void AddCallsAndResults(const Turn& turn, int first_index, Json& step) {
  Json calls = Json::array();
  Json results = Json::array();
  for (int i = 0; i < turn.reply.calls_size(); ++i) {
    const std::string id = absl::StrCat("turn_", first_index + i);
    calls.push_back(ToolCallJson(id, turn.reply.calls(i)));
    if (i >= std::ssize(turn.results)) continue;
    Json extra = CallResultJson(turn, i);
    extra.erase("output");
    results.push_back({{"source_call_id", id}, {"content", turn.results[i].output()}, {"extra", std::move(extra)}});
  }
  if (!calls.empty()) step["tool_calls"] = std::move(calls);
  if (!results.empty()) step["observation"] = {{"results", std::move(results)}};
}

// The step that trained on it, or else the one for which it was sampled.
Json TrainingStepJson(const Rollout& rollout) {
  if (rollout.dispatched.held_out()) return nullptr;
  if (rollout.settled && rollout.settled->has_trained_at_step()) return rollout.settled->trained_at_step();
  return rollout.dispatched.step() + 1;
}

Json StepsJson(const proto::Run& run, const ExportedRollout& exported) {
  Json steps = Json::array();
  const auto add_step = [&](const char* source, const std::string& message) -> Json& {
    steps.push_back({{"step_id", steps.size() + 1}, {"source", source}, {"message", message}});
    return steps.back();
  };
  const Rollout& rollout = exported.rollout;
  if (!run.job().agent().system_prompt().empty()) add_step("system", run.job().agent().system_prompt());
  add_step("user", exported.task.task().prompt());
  int index = 0;
  for (const Turn& turn : rollout.turns) {
    Json& step = add_step("agent", turn.reply.text());
    const bool was_sampled = turn.end > turn.begin;
    const bool from_model = was_sampled || turn.reply.has_chat();
    step["llm_call_count"] = from_model ? 1 : 0;
    if (from_model && !turn.reply.reasoning().empty()) step["reasoning_content"] = turn.reply.reasoning();
    AddCallsAndResults(turn, index, step);
    if (was_sampled) step["metrics"] = ReplyMetricsJson(rollout.SequenceAt(turn.sequence), {turn.begin, turn.end});
    if (const proto::ChatReply& chat = turn.reply.chat(); chat.prompt_tokens() > 0) {
      step["metrics"] = {{"prompt_tokens", chat.prompt_tokens()}, {"completion_tokens", chat.completion_tokens()}};
    }
    index += std::max(1, turn.reply.calls_size());
  }
  return steps;
}

}  // namespace

Json AtifJson(const proto::Run& run, const ExportedRollout& exported) {
  const Rollout& rollout = exported.rollout;
  Json agent = {{"name", "baton"}, {"version", "1"}, {"extra", {{"kind", run.job().agent().kind()}}}};
  if (NeedsModel(run.job())) agent["model_name"] = run.job().model().path();

  Json extra = RolloutFactsJson(exported);
  extra["training_step"] = TrainingStepJson(rollout);
  std::set<uint64_t> versions;
  for (int i = 0; i < rollout.sequence_count(); ++i) {
    versions.insert(rollout.SequenceAt(i).weight_versions.begin(), rollout.SequenceAt(i).weight_versions.end());
  }
  versions.erase(0);
  extra["weight_versions"] = versions;
  int64_t prompt_tokens = 0;
  for (const Turn& turn : rollout.turns) prompt_tokens += int64_t{turn.begin} + turn.reply.chat().prompt_tokens();
  const TokenSequence& open = rollout.SequenceAt(rollout.open_sequence);
  if (rollout.reply_start && *rollout.reply_start < open.size()) {
    extra["unfinished_reply"] = ReplyMetricsJson(open, {*rollout.reply_start, open.size()});
    prompt_tokens += *rollout.reply_start;
  }

  Json steps = StepsJson(run, exported);
  Json totals = {{"total_steps", steps.size()}};
  if (rollout.SampledTokens() > 0) {
    totals["total_prompt_tokens"] = prompt_tokens;
    totals["total_completion_tokens"] = rollout.SampledTokens();
  }
  return {{"schema_version", "ATIF-v1.7"},
          {"session_id", absl::StrCat(rollout.id)},
          {"trajectory_id", absl::StrCat(rollout.id)},
          {"agent", std::move(agent)},
          {"steps", std::move(steps)},
          {"final_metrics", std::move(totals)},
          {"extra", std::move(extra)}};
}

}  // namespace baton
