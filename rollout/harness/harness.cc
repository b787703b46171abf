#include "rollout/harness/harness.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "api/anthropic.h"
#include "api/openai.h"
#include "rollout/episode/agent.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/harness_commands.h"
#include "rollout/episode/tools.h"
#include "rollout/harness/history.h"
#include "rollout/harness/replies.h"

namespace baton {
namespace {

using Event = proto::RolloutEvent;
using Messages = absl::Span<const Message>;

// Of all kinds: refused, repeated and those that need no model too.
int64_t MaxRequests(const proto::Job::Agent& limits) { return 256 + int64_t{16} * limits.max_turns(); }

// Far below what any real text takes, and known without encoding it, which would hold up the coordinator.
int64_t FewestTokens(Messages messages, absl::Span<const Tool> tools) {
  constexpr size_t kMostBytesPerToken = 32;
  size_t bytes = 0;
  for (const Tool& tool : tools) bytes += tool.name.size() + tool.description.size() + tool.parameters_json.size();
  for (const Message& message : messages) {
    bytes += kMostBytesPerToken + message.content.size() + message.reasoning.size();
    for (const ToolCall& call : message.tool_calls) bytes += call.name.size() + call.arguments_json.size();
  }
  return static_cast<int64_t>(bytes / kMostBytesPerToken);
}

// Clients know this error by its words.
proto::HttpResponse ContextFullResponse(proto::HarnessRequest::Api api, int64_t tokens, int max_context) {
  const std::string message =
      api == proto::HarnessRequest::OPENAI
          ? absl::StrCat("This model's maximum context length is ", max_context,
                         " tokens. However, your messages resulted in at least ", tokens, " tokens.")
          : absl::StrCat("prompt is too long: ", tokens, " tokens > ", max_context - 1, " maximum");
  return ErrorResponse(api, 400, message, api::openai::kContextLengthCode);
}

// Until the model has replied, nothing is its doing.
Event Ending(const Rollout& rollout, const proto::HarnessStep& step, proto::EndReason reason) {
  if (!rollout.turns.empty()) return StopEvent(rollout, reason);
  std::string cause = "the harness got no reply from the model";
  if (reason != proto::FINISHED) absl::StrAppend(&cause, " (", EndReasonName(reason), ")");
  if (!rollout.harness_steps.empty()) {
    const proto::HttpResponse& last = rollout.harness_steps.back().response();
    if (last.status() != 200) absl::StrAppend(&cause, "; its last request got ", last.body());
  }
  return FailureEvent(proto::TASK_ERROR, absl::StrCat(cause, "; it printed: ", DescribeResult(step.result())));
}

Event AfterExit(const Rollout& rollout, const proto::HarnessStep& step, bool kept_waiting) {
  constexpr int kFirstSignalExitCode = 128;
  const proto::ExecResult& result = step.result();
  if (result.environment_crashed()) return Ending(rollout, step, proto::ENVIRONMENT_CRASH);
  if (result.timed_out()) return Ending(rollout, step, proto::TIME_LIMIT);
  // A harness that was killed did not give up, and the agent is who can kill it.
  if (kept_waiting && result.harness().response_lost() && result.exit_code() < kFirstSignalExitCode) {
    return FailureEvent(proto::INFRA_FAILURE,
                        "the harness gave up on a reply that Baton held up; let it wait longer, or retry");
  }
  const bool context_full = !rollout.harness_steps.empty() && rollout.harness_steps.back().context_full();
  return Ending(rollout, step, context_full ? proto::CONTEXT_LIMIT : proto::FINISHED);
}

}  // namespace

StepOutcome ReadStepOutcome(proto::ExecResult result) {
  StepOutcome outcome;
  if (result.harness().has_request()) {
    outcome.request = ParseHarnessRequest(result.harness().request());
    result.mutable_harness()->mutable_request()->clear_body();
  }
  outcome.result = std::move(result);
  return outcome;
}

HarnessMove Harness::Next(const Rollout& rollout, const proto::Task& task) const {
  if (rollout.reply_start) {
    if (std::optional<proto::GenerateRequest> rest = RestOfReply(job_, format_, rollout)) return *std::move(rest);
    return ReplyEvent(format_, rollout);
  }
  if (!rollout.turns.empty() && !rollout.turns.back().reply.harness().has_response()) {
    return StopEvent(rollout,
                     rollout.SampledTokens() >= job_.agent().max_tokens() ? proto::TOKEN_LIMIT : proto::CONTEXT_LIMIT);
  }
  return HarnessCommand(job_, task, rollout, rollout.harness_steps.size());
}

std::vector<Event> Harness::AfterStep(const Rollout& rollout, const proto::Task& task, StepOutcome outcome,
                                      bool kept_waiting) const {
  std::vector<Event> events(1);
  proto::HarnessStep& step = *events.front().mutable_harness_step();
  *step.mutable_result() = std::move(outcome.result);
  if (outcome.request) step.set_request_digest(outcome.request->digest);
  std::optional<Event> next;
  if (!outcome.request) {
    next = AfterExit(rollout, step, kept_waiting);
  } else if (rollout.CommandSeconds() + step.result().seconds() >= AgentSeconds(job_, task)) {
    next = Ending(rollout, step, proto::TIME_LIMIT);
  } else if (std::ssize(rollout.harness_steps) >= MaxRequests(job_.agent())) {
    next = Ending(rollout, step, proto::TURN_LIMIT);
  } else {
    next = Answer(rollout, *outcome.request, step);
  }
  if (next) events.push_back(*std::move(next));
  return events;
}

std::optional<Event> Harness::Answer(const Rollout& rollout, const ParsedRequest& request,
                                     proto::HarnessStep& step) const {
  const int max_context = job_.agent().max_context();
  switch (request.kind) {
    case ParsedRequest::Kind::kRefused:
      *step.mutable_response() = request.refusal;
      break;
    case ParsedRequest::Kind::kListModels:
      *step.mutable_response() = JsonResponse(
          200, api::openai::ModelListBody(kHarnessModelName, rollout.dispatched.unix_seconds(), max_context));
      break;
    case ParsedRequest::Kind::kCountTokens: {
      int64_t tokens = FewestTokens(request.chat.messages, request.chat.tools);
      if (tokens < max_context) tokens = std::ssize(format_.Prompt(request.chat.messages, request.chat.tools));
      *step.mutable_response() = JsonResponse(200, api::anthropic::TokenCountBody(tokens));
      break;
    }
    case ParsedRequest::Kind::kChat:
      const Turn* earlier = FindEarlierAnswer(rollout, request);
      if (earlier == nullptr) return AnswerChat(rollout, request, step);
      *step.mutable_response() = ReplyResponse(format_, rollout, *earlier, RecordedRequest(request));
  }
  return std::nullopt;
}

std::optional<Event> Harness::AnswerChat(const Rollout& rollout, const ParsedRequest& request,
                                         proto::HarnessStep& step) const {
  const proto::Job::Agent& limits = job_.agent();
  const std::optional<Continuation> continued = FindContinuation(rollout, request);
  const bool extends = continued && continued->extends_sequence;
  const int index = extends                 ? rollout.turns[continued->turn].sequence
                    : rollout.turns.empty() ? 0
                                            : rollout.sequence_count();
  const Messages messages = Messages(request.chat.messages).subspan(extends ? continued->first_new_message : 0);
  const absl::Span<const Tool> tools = extends ? absl::Span<const Tool>() : absl::Span<const Tool>(request.chat.tools);
  const int64_t fewest = FewestTokens(messages, tools);
  if (continued && fewest < limits.max_context()) {
    step.set_continued_turn(continued->turn);
    for (std::string& output : CallOutputs(rollout, request, *continued)) step.add_outputs(std::move(output));
  }
  if (std::ssize(rollout.turns) >= limits.max_turns()) return StopEvent(rollout, proto::TURN_LIMIT);
  if (rollout.SampledTokens() >= limits.max_tokens()) return StopEvent(rollout, proto::TOKEN_LIMIT);

  std::vector<int32_t> tokens;
  if (fewest < limits.max_context()) {
    tokens = extends ? format_.AfterReply(rollout.SequenceAt(index).tokens.back(), messages)
                     : format_.Prompt(messages, tools);
  }
  const int64_t length =
      (extends ? rollout.SequenceAt(index).size() : 0) + (tokens.empty() ? fewest : std::ssize(tokens));
  if (length >= limits.max_context()) {
    // It may shorten its history, and ask again.
    *step.mutable_response() = ContextFullResponse(request.api, length, limits.max_context());
    step.set_context_full(true);
    return std::nullopt;
  }
  *step.mutable_request() = RecordedRequest(request);
  Event event;
  event.mutable_context()->set_sequence(index);
  event.mutable_context()->mutable_tokens()->Assign(tokens.begin(), tokens.end());
  return event;
}

std::optional<proto::SampledTokens> Harness::EarlyEnd(const Rollout& rollout,
                                                      const proto::SampledTokens& sampled) const {
  return UpToStopSequence(format_, rollout, sampled);
}

}  // namespace baton
