#include "api/completions.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "api/openai.h"
#include "base/status.h"
#include "base/text.h"

namespace baton::api::openai {
namespace {

constexpr int kDefaultCompletionTokens = 16;
constexpr int kMostCompletionAlternatives = 20;
constexpr size_t kMostPrompts = 1024;

bool IsTokenList(const Json& json) { return json.is_array() && !json.empty() && json.front().is_number(); }

absl::StatusOr<CompletionRequest::Prompt> ReadPrompt(const Field& field) {
  if (field.json().is_string()) return CompletionRequest::Prompt(field.json().get<std::string>());
  if (!IsTokenList(field.json())) return field.Error("must be a string or a list of token ids");
  std::vector<int32_t> tokens;
  for (const Json& token : field.json()) {
    if (!token.is_number_unsigned() || token.get<uint64_t>() > std::numeric_limits<int32_t>::max()) {
      return field.Error(absl::StrCat("has no token id at index ", tokens.size()));
    }
    tokens.push_back(token.get<int32_t>());
  }
  return CompletionRequest::Prompt(std::move(tokens));
}

int64_t CountCharacters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// Texts are keys here, so the parts of characters must stay apart.
std::string TokenText(const std::string& bytes) {
  if (ValidUtf8Prefix(bytes) == bytes.size()) return bytes;
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) absl::StrAppend(&text, "\\x", absl::Hex(byte, absl::kZeroPad2));
  return text;
}

class CompletionWriter final : public ReplyStream {
 public:
  CompletionWriter(Options options, CompletionHead head)
      : options_(std::move(options)), head_(std::move(head)), written_(head_.prompts.size() * options_.choices) {}

  std::string Whole(const std::vector<Choice>& choices, int64_t sampled_tokens) {
    Json entries = Json::array();
    for (int i = 0; i < std::ssize(choices); ++i) entries.push_back(Entry(i, choices[i].reply, &choices[i].ending));
    return DumpJson(WithUsage(Wrap(std::move(entries)), sampled_tokens));
  }

  std::string Begin() override { return ""; }

  std::string Add(int choice, const ReplyPart& part) override {
    const bool shows_tokens = !part.tokens.empty() && (options_.logprobs || options_.return_token_ids);
    if (part.content.empty() && !shows_tokens) return "";
    return StreamEvent(Wrap(Json::array({Entry(choice, part, nullptr)})));
  }

  std::string Finish(int choice, const Ending& ending) override {
    return StreamEvent(Wrap(Json::array({Entry(choice, {}, &ending)})));
  }

  std::string End(int64_t sampled_tokens) override {
    return (options_.include_usage ? StreamEvent(WithUsage(Wrap(Json::array()), sampled_tokens)) : "") + kStreamEnd;
  }

  std::string Fail(std::string_view message) override {
    return absl::StrCat("data: ", ErrorBody(500, message), "\n\n", kStreamEnd);
  }

 private:
  struct Written {
    bool begun = false;
    int64_t characters = 0;  // Of its tokens.
  };

  Json Entry(int choice, const ReplyPart& part, const Ending* ending) {
    const CompletionHead::Prompt& prompt = head_.prompts.at(choice / options_.choices);
    const bool first = !std::exchange(written_[choice].begun, true);
    Json entry = {{"index", choice},
                  {"text", first ? prompt.echo + part.content : part.content},
                  {"logprobs", options_.logprobs ? Logprobs(part.tokens, written_[choice]) : Json()},
                  {"finish_reason", nullptr}};
    if (ending != nullptr) entry["finish_reason"] = ending->reason == Ending::Reason::kLength ? "length" : "stop";
    if (!options_.return_token_ids) return entry;
    if (first) entry["prompt_token_ids"] = prompt.tokens;
    Json& ids = entry["token_ids"] = Json::array();
    for (const SampledToken& token : part.tokens) ids.push_back(token.chosen.id);
    return entry;
  }

  static Json Logprobs(const std::vector<SampledToken>& tokens, Written& written) {
    Json lists;
    for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) lists[name] = Json::array();
    for (const SampledToken& token : tokens) {
      Json top = Json::object();
      for (const TokenChance& chance : token.top) top.emplace(TokenText(chance.bytes), chance.logprob);
      top[TokenText(token.chosen.bytes)] = token.chosen.logprob;
      lists["tokens"].push_back(TokenText(token.chosen.bytes));
      lists["token_logprobs"].push_back(token.chosen.logprob);
      lists["top_logprobs"].push_back(std::move(top));
      lists["text_offset"].push_back(written.characters);
      written.characters += CountCharacters(token.chosen.bytes);
    }
    return lists;
  }

  Json Wrap(Json choices) const {
    return {{"id", "cmpl-" + head_.id},
            {"object", "text_completion"},
            {"created", head_.unix_seconds},
            {"model", options_.model},
            {"choices", std::move(choices)}};
  }

  Json WithUsage(Json body, int64_t sampled_tokens) const {
    int64_t prompt_tokens = 0;
    for (const CompletionHead::Prompt& prompt : head_.prompts) prompt_tokens += std::ssize(prompt.tokens);
    body["usage"] = UsageJson(prompt_tokens, sampled_tokens);
    return body;
  }

  const Options options_;
  const CompletionHead head_;
  std::vector<Written> written_;  // For each choice.
};

}  // namespace

absl::StatusOr<CompletionRequest> ParseCompletionRequest(std::string_view body) {
  ASSIGN_OR_RETURN(const Json json, ParseBody(body));
  const Field root(json);
  CompletionRequest request;
  Options& options = request.options;
  ASSIGN_OR_RETURN(options, ReadOptions(root));
  if (!json.contains("max_tokens") && !options.max_tokens) options.max_tokens = kDefaultCompletionTokens;
  ASSIGN_OR_RETURN(const std::optional<int64_t> alternatives, root["logprobs"].Integer(0, kMostCompletionAlternatives));
  options.logprobs = alternatives.has_value();
  options.top_logprobs = static_cast<int>(alternatives.value_or(0));
  ASSIGN_OR_RETURN(request.echo, root["echo"].Bool());
  if (request.echo && options.logprobs) {
    return root["echo"].Error("cannot go with logprobs; `baton model score` gives those of a prompt");
  }
  if (const Field special = root["add_special_tokens"]; special.present()) {
    ASSIGN_OR_RETURN(request.add_special_tokens, special.Bool());
  }
  if (root["best_of"].present() && root["best_of"].json() != options.choices) return root["best_of"].Error("must be n");

  const Field prompt = root["prompt"];
  std::vector<Field> prompts = {prompt};
  if (prompt.json().is_array() && !prompt.json().empty() && !IsTokenList(prompt.json())) {
    ASSIGN_OR_RETURN(prompts, prompt.List(kMostPrompts));
  }
  for (const Field& field : prompts) {
    ASSIGN_OR_RETURN(request.prompts.emplace_back(), ReadPrompt(field));
  }
  return request;
}

std::string CompletionBody(const Options& options, const CompletionHead& head, const std::vector<Choice>& choices,
                           int64_t sampled_tokens) {
  return CompletionWriter(options, head).Whole(choices, sampled_tokens);
}

std::unique_ptr<ReplyStream> NewCompletionStream(Options options, CompletionHead head) {
  return std::make_unique<CompletionWriter>(std::move(options), std::move(head));
}

}  // namespace baton::api::openai
