#include <utility>

#include "absl/strings/str_cat.h"
#include "api/anthropic.h"
#include "base/json.h"

namespace baton::api::anthropic {
namespace {

Json TextBlock(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

Json ThinkingBlock(std::string_view text) { return {{"type", "thinking"}, {"thinking", text}, {"signature", ""}}; }

Json ToolUseBlock(const ReplyHead& head, int index, const std::string& name, Json input) {
  return {{"type", "tool_use"},
          {"id", absl::StrCat("toolu_", head.id, "_", index)},
          {"name", name},
          {"input", std::move(input)}};
}

Json StopJson(const Ending& ending, bool has_calls) {
  const bool at_sequence = ending.reason == Ending::Reason::kStopSequence && !has_calls;
  return {{"stop_reason", ending.reason == Ending::Reason::kLength ? "max_tokens"
                          : has_calls                              ? "tool_use"
                          : at_sequence                            ? "stop_sequence"
                                                                   : "end_turn"},
          {"stop_sequence", at_sequence ? Json(ending.stop_sequence) : Json()}};
}

Json TokenUsage(const ReplyHead& head, int64_t sampled_tokens) {
  return {{"input_tokens", head.prompt.size()}, {"output_tokens", sampled_tokens}};
}

Json MessageJson(const Options& options, const ReplyHead& head, Json content, int64_t sampled_tokens) {
  return {{"id", "msg_" + head.id},        {"type", "message"},
          {"role", "assistant"},           {"model", options.model},
          {"content", std::move(content)}, {"stop_reason", nullptr},
          {"stop_sequence", nullptr},      {"usage", TokenUsage(head, sampled_tokens)}};
}

Json FailureJson(int status, std::string_view message) {
  const char* type = status == 401   ? "authentication_error"
                     : status == 404 ? "not_found_error"
                     : status == 413 ? "request_too_large"
                     : status == 429 ? "rate_limit_error"
                     : status >= 500 ? "api_error"
                                     : "invalid_request_error";
  return {{"type", "error"}, {"error", {{"type", type}, {"message", message}}}};
}

std::string NamedEvent(const Json& data) {
  return absl::StrCat("event: ", data.at("type").get<std::string>(), "\ndata: ", DumpJson(data), "\n\n");
}

class MessageStream final : public ReplyStream {
 public:
  MessageStream(Options options, ReplyHead head) : options_(std::move(options)), head_(std::move(head)) {}

  std::string Begin() override {
    return NamedEvent({{"type", "message_start"}, {"message", MessageJson(options_, head_, Json::array(), 0)}});
  }

  std::string Add(int /*choice*/, const ReplyPart& part) override {
    std::string events;
    if (!part.reasoning.empty()) {
      if (open_type_ != "thinking") events += Open(ThinkingBlock(""));
      events += Extend({{"type", "thinking_delta"}, {"thinking", part.reasoning}});
    }
    if (!part.content.empty()) {
      if (open_type_ != "text") events += Open(TextBlock(""));
      events += Extend({{"type", "text_delta"}, {"text", part.content}});
    }
    for (const ToolCall& call : part.tool_calls) {
      events += Open(ToolUseBlock(head_, calls_++, call.name, Json::object()));
      events += Extend({{"type", "input_json_delta"}, {"partial_json", call.arguments_json}});
    }
    return events;
  }

  std::string Finish(int /*choice*/, const Ending& ending) override {
    ending_ = ending;
    return Close();
  }

  std::string End(int64_t sampled_tokens) override {
    return NamedEvent({{"type", "message_delta"},
                       {"delta", StopJson(ending_, calls_ > 0)},
                       {"usage", TokenUsage(head_, sampled_tokens)}}) +
           NamedEvent({{"type", "message_stop"}});
  }

  std::string Fail(std::string_view message) override { return NamedEvent(FailureJson(500, message)); }

 private:
  std::string Open(const Json& block) {
    const std::string closing = Close();
    open_type_ = block.at("type").get<std::string>();
    return closing + NamedEvent({{"type", "content_block_start"}, {"index", index_}, {"content_block", block}});
  }

  std::string Extend(const Json& delta) const {
    return NamedEvent({{"type", "content_block_delta"}, {"index", index_}, {"delta", delta}});
  }

  std::string Close() {
    if (std::exchange(open_type_, "").empty()) return "";
    return NamedEvent({{"type", "content_block_stop"}, {"index", index_++}});
  }

  const Options options_;
  const ReplyHead head_;
  std::string open_type_;  // Of the block numbered `index_`. Empty between blocks.
  int index_ = 0;
  int calls_ = 0;
  Ending ending_;
};

}  // namespace

std::string ChatReplyBody(const Options& options, const ReplyHead& head, const Choice& choice, int64_t sampled_tokens) {
  const ReplyPart& reply = choice.reply;
  Json content = Json::array();
  if (!reply.reasoning.empty()) content.push_back(ThinkingBlock(reply.reasoning));
  if (!reply.content.empty()) content.push_back(TextBlock(reply.content));
  for (int index = 0; const ToolCall& call : reply.tool_calls) {
    content.push_back(ToolUseBlock(head, index++, call.name, ParseJson(call.arguments_json).value_or(Json::object())));
  }
  Json message = MessageJson(options, head, std::move(content), sampled_tokens);
  message.update(StopJson(choice.ending, !reply.tool_calls.empty()));
  return DumpJson(message);
}

std::unique_ptr<ReplyStream> NewChatStream(Options options, ReplyHead head) {
  return std::make_unique<MessageStream>(std::move(options), std::move(head));
}

std::string ErrorBody(int status, std::string_view message) { return DumpJson(FailureJson(status, message)); }

std::string TokenCountBody(int64_t prompt_tokens) { return DumpJson({{"input_tokens", prompt_tokens}}); }

}  // namespace baton::api::anthropic
