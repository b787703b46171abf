#include "rollout/harness/replies.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "api/anthropic.h"
#include "api/openai.h"
#include "base/fences.h"
#include "base/random.h"
#include "base/text.h"
#include "rollout/episode/tools.h"
#include "rollout/harness/request.h"
#include "rollout/job/job.h"

namespace baton {
namespace {

using Tokens = absl::Span<const int32_t>;

const proto::HarnessRequest& OpenRequest(const Rollout& rollout) { return rollout.harness_steps.back().request(); }

Tokens ReplySoFar(const Rollout& rollout) {
  return Tokens(rollout.SequenceAt(rollout.open_sequence).tokens).subspan(rollout.reply_start.value_or(0));
}

bool EndsTurn(const ChatFormat& format, Tokens reply) {
  return !reply.empty() && absl::c_linear_search(format.stop_tokens(), reply.back());
}

// The one that begins first, or null.
const std::string* FindStopSequence(const proto::HarnessRequest& request, std::string_view text) {
  const auto first = std::ranges::min_element(request.stop(), {}, [&](const auto& stop) { return text.find(stop); });
  return first != request.stop().end() && absl::StrContains(text, *first) ? &*first : nullptr;
}

const std::string* StopSequenceOf(const ChatFormat& format, const Rollout& rollout) {
  const proto::HarnessRequest& request = OpenRequest(rollout);
  if (request.stop().empty() || EndsTurn(format, ReplySoFar(rollout))) return nullptr;
  return FindStopSequence(request, format.tokenizer().Decode(ReplySoFar(rollout)));
}

// A harness that declares no tools reads commands out of the text, so none may be taken out of it.
ParsedReply ParseFor(const proto::HarnessRequest& request, const ChatFormat& format, Tokens reply,
                     const std::string* stop) {
  if (EndsTurn(format, reply)) reply.remove_suffix(1);
  std::string text = format.tokenizer().Decode(reply);
  if (stop != nullptr) text.resize(text.find(*stop));
  return format.ParseText(ToValidUtf8(text), {.calls = request.has_tools()});
}

// What a harness does after a reply is recorded as the result of its last call, so every reply needs one.
proto::Call StandInCall(const proto::HarnessRequest& request, std::string_view text) {
  std::vector<FencedBlock> blocks = FindFencedBlocks(request.has_tools() ? "" : text);
  std::erase_if(blocks, [](const FencedBlock& block) {
    const std::string& language = block.language;
    return !block.closed || !(absl::StrContains(language, "bash") || language == "sh" || language == "shell");
  });
  // Harnesses differ on what to run of several.
  if (blocks.size() == 1) return ShellCall(std::string(absl::StripSuffix(blocks.front().body, "\n")));
  proto::Call call;
  call.set_name("harness");
  call.set_arguments_json("{}");
  return call;
}

api::Choice ChoiceOf(const ChatFormat& format, const TokenSequence& sequence, const Turn& turn) {
  using Reason = api::Ending::Reason;
  const proto::HarnessReply& end = turn.reply.harness();
  Message message = SentMessage(turn.reply);
  api::Choice choice{.reply = {.reasoning = std::move(message.reasoning),
                               .content = std::move(message.content),
                               .tool_calls = std::move(message.tool_calls)},
                     .ending = {.reason = end.cut_short()               ? Reason::kLength
                                          : end.stop_sequence().empty() ? Reason::kEndOfTurn
                                                                        : Reason::kStopSequence,
                                .stop_sequence = end.stop_sequence()}};
  for (int32_t position = turn.begin; position < turn.end; ++position) {
    const int32_t id = sequence.tokens[position];
    choice.reply.tokens.push_back(
        {.chosen = {id, std::string(format.tokenizer().Bytes(id)), sequence.logprobs[position]}});
  }
  return choice;
}

}  // namespace

std::optional<proto::GenerateRequest> RestOfReply(const proto::Job& job, const ChatFormat& format,
                                                  const Rollout& rollout) {
  const TokenSequence& sequence = rollout.SequenceAt(rollout.open_sequence);
  const Tokens reply = ReplySoFar(rollout);
  int room = std::min(job.agent().max_tokens() - rollout.SampledTokens(), job.agent().max_context() - sequence.size());
  if (const int wanted = OpenRequest(rollout).max_tokens(); wanted > 0) {
    room = std::min(room, wanted - static_cast<int>(reply.size()));
  }
  if (room <= 0 || EndsTurn(format, reply) || StopSequenceOf(format, rollout) != nullptr) return std::nullopt;
  proto::GenerateRequest request;
  request.mutable_tokens()->Assign(sequence.tokens.begin(), sequence.tokens.end());
  request.mutable_stop_tokens()->Assign(format.stop_tokens().begin(), format.stop_tokens().end());
  *request.mutable_sampling() = SamplingFor(job, rollout.dispatched.held_out());
  // With one seed, two sequences would draw the same numbers at the same positions.
  const uint64_t seed = rollout.dispatched.seed();
  request.set_seed(rollout.open_sequence == 0 ? seed : RandomBits(Scramble(seed), rollout.open_sequence));
  request.set_max_new_tokens(room);
  request.set_routing_from(sequence.routing.positions());
  return request;
}

std::optional<proto::SampledTokens> UpToStopSequence(const ChatFormat& format, const Rollout& rollout,
                                                     const proto::SampledTokens& sampled) {
  const proto::HarnessRequest& request = OpenRequest(rollout);
  if (request.stop().empty()) return std::nullopt;
  const size_t longest = std::ranges::max_element(request.stop(), {}, &std::string::size)->size();
  const Tokens earlier = ReplySoFar(rollout);
  std::string tail = format.tokenizer().Decode(earlier.last(std::min(longest, earlier.size())));
  int count = 0;
  do {
    if (count == sampled.tokens_size()) return std::nullopt;
    tail.erase(0, tail.size() - std::min(longest, tail.size()));
    tail += format.tokenizer().Bytes(sampled.tokens(count++));
  } while (FindStopSequence(request, tail) == nullptr);

  proto::SampledTokens start = sampled;
  start.mutable_tokens()->Truncate(count);
  start.mutable_logprobs()->Truncate(std::min(count, start.logprobs_size()));
  start.mutable_top_p_sizes()->Truncate(std::min(count, start.top_p_sizes_size()));
  if (const int positions = start.routing().positions(); positions > 0) {
    const int inputs = rollout.SequenceAt(rollout.open_sequence).size() + count - 1;
    const int kept = std::clamp(inputs - start.routing().first_position(), 0, positions);
    start.mutable_routing()->mutable_experts()->Truncate(start.routing().experts_size() / positions * kept);
    start.mutable_routing()->set_positions(kept);
  }
  return start;
}

proto::RolloutEvent ReplyEvent(const ChatFormat& format, const Rollout& rollout) {
  const proto::HarnessRequest& request = OpenRequest(rollout);
  const Tokens tokens = ReplySoFar(rollout);
  const std::string* stop = StopSequenceOf(format, rollout);
  ParsedReply parsed = ParseFor(request, format, tokens, stop);
  const int32_t end = rollout.SequenceAt(rollout.open_sequence).size();
  Turn turn{.sequence = rollout.open_sequence,
            .begin = end - static_cast<int32_t>(tokens.size()),
            .end = end,
            .harness_step = static_cast<int>(rollout.harness_steps.size()) - 1};
  proto::HarnessReply& sent = *turn.reply.mutable_harness();
  if (stop != nullptr) sent.set_stop_sequence(*stop);
  sent.set_cut_short(stop == nullptr && !EndsTurn(format, tokens));
  // A reply that the job's limits cut short is not sent: half a command can do more harm than none.
  const bool is_sent = !sent.cut_short() || (request.max_tokens() > 0 && std::ssize(tokens) >= request.max_tokens());
  if (!is_sent) parsed.message.tool_calls.clear();
  turn.reply.set_text(parsed.message.content);
  turn.reply.set_reasoning(parsed.message.reasoning);
  turn.reply.set_unparsed_call(is_sent && parsed.unparsed_call);
  for (const ToolCall& parsed_call : parsed.message.tool_calls) {
    proto::Call& call = *turn.reply.add_calls();
    call.set_name(parsed_call.name);
    call.set_arguments_json(parsed_call.arguments_json);
  }
  sent.set_calls(turn.reply.calls_size());
  if (sent.calls() == 0) *turn.reply.add_calls() = StandInCall(request, is_sent ? turn.reply.text() : "");
  if (is_sent) *sent.mutable_response() = ReplyResponse(format, rollout, turn, request);
  proto::RolloutEvent event;
  *event.mutable_reply() = std::move(turn.reply);
  return event;
}

Message SentMessage(const proto::Reply& reply) {
  Message message{.role = Role::kAssistant, .content = reply.text(), .reasoning = reply.reasoning()};
  for (int i = 0; i < std::min(reply.harness().calls(), reply.calls_size()); ++i) {
    message.tool_calls.push_back({reply.calls(i).name(), reply.calls(i).arguments_json()});
  }
  return message;
}

proto::HttpResponse ReplyResponse(const ChatFormat& format, const Rollout& rollout, const Turn& turn,
                                  const proto::HarnessRequest& request) {
  constexpr size_t kIdDigits = 20;  // A call's id is made from it, and OpenAI's own have at most 40 characters.
  const TokenSequence& sequence = rollout.SequenceAt(turn.sequence);
  const api::Options options = {.model = request.model(),
                                .include_usage = request.include_usage(),
                                .logprobs = request.logprobs(),
                                .return_token_ids = request.return_token_ids()};
  const api::ReplyHead head = {.id = rollout.harness_steps[turn.harness_step].request_digest().substr(0, kIdDigits),
                               .unix_seconds = rollout.dispatched.unix_seconds(),
                               .prompt = {sequence.tokens.begin(), sequence.tokens.begin() + turn.begin}};
  const api::Choice choice = ChoiceOf(format, sequence, turn);
  const int sampled = turn.end - turn.begin;
  const bool is_openai = request.api() == proto::HarnessRequest::OPENAI;
  if (!request.stream()) {
    return JsonResponse(200, is_openai ? api::openai::ChatReplyBody(options, head, {choice}, sampled)
                                       : api::anthropic::ChatReplyBody(options, head, choice, sampled));
  }
  const std::unique_ptr<api::ReplyStream> stream =
      is_openai ? api::openai::NewChatStream(options, head) : api::anthropic::NewChatStream(options, head);
  std::string events = stream->Begin();
  events += stream->Add(0, choice.reply);
  events += stream->Finish(0, choice.ending);
  events += stream->End(sampled);
  proto::HttpResponse response = JsonResponse(200, std::move(events));
  response.set_content_type(api::kEventStreamType);
  return response;
}

}  // namespace baton
