#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "api/openai.h"

namespace baton::api::openai {
namespace {

Json ChanceJson(const TokenChance& chance) {
  constexpr double kImpossible = -9999;  // JSON has no infinity, and this is what OpenAI sends.
  return {{"token", chance.bytes},
          {"logprob", std::max(chance.logprob, kImpossible)},
          {"bytes", std::vector<uint8_t>(chance.bytes.begin(), chance.bytes.end())}};
}

// Adds what `options` ask to know of the tokens to a choice.
void AddTokens(const Options& options, const std::vector<SampledToken>& tokens, Json& choice) {
  choice["logprobs"] = nullptr;
  if (options.logprobs) {
    Json content = Json::array();
    for (const SampledToken& token : tokens) {
      Json entry = ChanceJson(token.chosen);
      Json& top = entry["top_logprobs"] = Json::array();
      for (const TokenChance& chance : token.top) top.push_back(ChanceJson(chance));
      content.push_back(std::move(entry));
    }
    choice["logprobs"] = {{"content", std::move(content)}, {"refusal", nullptr}};
  }
  if (options.return_token_ids) {
    Json& ids = choice["token_ids"] = Json::array();
    for (const SampledToken& token : tokens) ids.push_back(token.chosen.id);
  }
}

Json CallJson(const ReplyHead& head, int choice, int index, const ToolCall& call) {
  return {{"id", absl::StrCat("call_", head.id, "_", choice, "_", index)},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments_json}}}};
}

const char* FinishReason(const Ending& ending, bool has_calls) {
  if (ending.reason == Ending::Reason::kLength) return "length";
  return has_calls ? "tool_calls" : "stop";
}

Json Envelope(const Options& options, const ReplyHead& head, const char* object, Json choices) {
  return {{"id", "chatcmpl-" + head.id},
          {"object", object},
          {"created", head.unix_seconds},
          {"model", options.model},
          {"choices", std::move(choices)}};
}

Json ErrorJson(int status, std::string_view message, std::string_view code) {
  return {{"error",
           {{"message", message},
            {"type", status >= 500 ? "server_error" : "invalid_request_error"},
            {"param", nullptr},
            {"code", code.empty() ? Json() : Json(code)}}}};
}

class ChatStream final : public ReplyStream {
 public:
  ChatStream(Options options, ReplyHead head)
      : options_(std::move(options)), head_(std::move(head)), calls_(options_.choices) {}

  std::string Begin() override {
    std::string events;
    for (int choice = 0; choice < options_.choices; ++choice) {
      Json chunk = Chunk(Json::array({Delta(choice, {{"role", "assistant"}, {"content", ""}})}));
      if (options_.return_token_ids && choice == 0) chunk["prompt_token_ids"] = head_.prompt;
      events += StreamEvent(chunk);
    }
    return events;
  }

  std::string Add(int choice, const ReplyPart& part) override {
    Json delta = Json::object();
    if (!part.reasoning.empty()) delta["reasoning_content"] = part.reasoning;
    if (!part.content.empty()) delta["content"] = part.content;
    for (const ToolCall& call : part.tool_calls) {
      const int index = calls_.at(choice)++;
      Json entry = CallJson(head_, choice, index, call);
      entry["index"] = index;
      delta["tool_calls"].push_back(std::move(entry));
    }
    const bool shows_tokens = !part.tokens.empty() && (options_.logprobs || options_.return_token_ids);
    if (delta.empty() && !shows_tokens) return "";
    Json entry = Delta(choice, std::move(delta));
    AddTokens(options_, part.tokens, entry);
    return StreamEvent(Chunk(Json::array({std::move(entry)})));
  }

  std::string Finish(int choice, const Ending& ending) override {
    Json entry = Delta(choice, Json::object());
    entry["finish_reason"] = FinishReason(ending, calls_.at(choice) > 0);
    return StreamEvent(Chunk(Json::array({std::move(entry)})));
  }

  std::string End(int64_t sampled_tokens) override {
    if (!options_.include_usage) return kStreamEnd;
    Json chunk = Chunk(Json::array());
    chunk["usage"] = UsageJson(std::ssize(head_.prompt), sampled_tokens);
    return StreamEvent(chunk) + kStreamEnd;
  }

  std::string Fail(std::string_view message) override { return StreamEvent(ErrorJson(500, message, "")) + kStreamEnd; }

 private:
  static Json Delta(int choice, Json delta) {
    return {{"index", choice}, {"delta", std::move(delta)}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
  }

  Json Chunk(Json choices) const { return Envelope(options_, head_, "chat.completion.chunk", std::move(choices)); }

  const Options options_;
  const ReplyHead head_;
  std::vector<int> calls_;  // How many each choice has had.
};

}  // namespace

std::string ChatReplyBody(const Options& options, const ReplyHead& head, const std::vector<Choice>& choices,
                          int64_t sampled_tokens) {
  Json entries = Json::array();
  for (const auto& [reply, ending] : choices) {
    const int index = static_cast<int>(entries.size());
    const bool has_calls = !reply.tool_calls.empty();
    Json message = {{"role", "assistant"},
                    {"content", has_calls && reply.content.empty() ? Json() : Json(reply.content)},
                    {"refusal", nullptr}};
    if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
    for (int call = 0; call < std::ssize(reply.tool_calls); ++call) {
      message["tool_calls"].push_back(CallJson(head, index, call, reply.tool_calls[call]));
    }
    Json entry = {
        {"index", index}, {"message", std::move(message)}, {"finish_reason", FinishReason(ending, has_calls)}};
    AddTokens(options, reply.tokens, entry);
    entries.push_back(std::move(entry));
  }
  Json body = Envelope(options, head, "chat.completion", std::move(entries));
  body["usage"] = UsageJson(std::ssize(head.prompt), sampled_tokens);
  if (options.return_token_ids) body["prompt_token_ids"] = head.prompt;
  return DumpJson(body);
}

std::unique_ptr<ReplyStream> NewChatStream(Options options, ReplyHead head) {
  return std::make_unique<ChatStream>(std::move(options), std::move(head));
}

std::string ErrorBody(int status, std::string_view message, std::string_view code) {
  return DumpJson(ErrorJson(status, message, code));
}

std::string ModelListBody(std::string_view model, int64_t unix_seconds, int64_t max_context) {
  const Json entry = {{"id", model},
                      {"object", "model"},
                      {"created", unix_seconds},
                      {"owned_by", "baton"},
                      {"max_model_len", max_context}};
  return DumpJson({{"object", "list"}, {"data", Json::array({entry})}});
}

Json UsageJson(int64_t prompt_tokens, int64_t sampled_tokens) {
  return {{"prompt_tokens", prompt_tokens},
          {"completion_tokens", sampled_tokens},
          {"total_tokens", prompt_tokens + sampled_tokens}};
}

std::string StreamEvent(const Json& data) { return absl::StrCat("data: ", DumpJson(data), "\n\n"); }

}  // namespace baton::api::openai
