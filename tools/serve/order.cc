#include "tools/serve/order.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "api/anthropic.h"
#include "api/completions.h"
#include "api/fields.h"
#include "api/openai.h"
#include "base/random.h"
#include "base/status.h"
#include "base/text.h"
#include "model/image/decode.h"
#include "model/image/patches.h"
#include "tools/serve/batcher.h"

namespace baton {
namespace {

constexpr int64_t kMaxOrderBytes = 256 << 20;  // Each choice has its own copy of its prompt.

uint64_t FreshBits() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

std::string FreshId() { return absl::StrCat(absl::Hex(FreshBits(), absl::kZeroPad16)); }

// Ignoring one of these would give a reply other than the one that was asked for.
absl::Status RefuseWhatTheEngineLacks(const api::Field& body) {
  const std::pair<const char*, Json> harmless[] = {{"frequency_penalty", Json::array({0})},
                                                   {"presence_penalty", Json::array({0})},
                                                   {"repetition_penalty", Json::array({1})},
                                                   {"top_k", Json::array({0, -1})},
                                                   {"min_p", Json::array({0})},
                                                   {"min_tokens", Json::array({0})},
                                                   {"logit_bias", Json::array({Json::object()})},
                                                   {"suffix", Json::array({""})},
                                                   {"response_format", Json::array({Json{{"type", "text"}}})},
                                                   {"prompt_logprobs", Json::array()},
                                                   {"structured_outputs", Json::array()}};
  for (const auto& [name, values] : harmless) {
    const api::Field field = body[name];
    if (field.present() && std::find(values.begin(), values.end(), field.json()) == values.end()) {
      return field.Error("is not supported");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ReplyRules> ReadRules(const ServedModel& model, const api::Options& options, const api::Field& body) {
  RETURN_IF_ERROR(RefuseWhatTheEngineLacks(body));
  bool thinks = model.thinks;
  if (const api::Field wanted = body["chat_template_kwargs"]["enable_thinking"]; wanted.present()) {
    ASSIGN_OR_RETURN(thinks, wanted.Bool());
  } else if (const api::Field type = body["thinking"]["type"]; type.present()) {
    thinks = type.json() != "disabled";
  }
  ReplyRules rules = {.format = (thinks ? model.thinking_format : model.format).get(),
                      .one_call = body["parallel_tool_calls"].json() == false ||
                                  body["tool_choice"]["disable_parallel_tool_use"].json() == true,
                      .stop_sequences = options.stop};
  if (!options.ignore_eos) rules.stop_tokens = rules.format->stop_tokens();
  ASSIGN_OR_RETURN(const std::vector<api::Field> further, body["stop_token_ids"].List(1024));
  for (const api::Field& field : further) {
    ASSIGN_OR_RETURN(const std::optional<int64_t> token, field.Integer(0, model.facts.vocab_size - 1));
    if (token) rules.stop_tokens.push_back(static_cast<int32_t>(*token));
  }
  return rules;
}

// The wording is OpenAI's, by which clients know it.
absl::Status CheckRoom(const ServedModel& model, int64_t prompt_tokens) {
  if (prompt_tokens < model.max_context) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("This model's maximum context length is ", model.max_context,
                                            " tokens, and the prompt is too long: it has ", prompt_tokens));
}

absl::StatusOr<proto::GenerateRequest> ChatPrompt(const ServedModel& model, const ChatFormat& format,
                                                  const api::ChatRequest& chat) {
  proto::GenerateRequest prompt;
  for (const int32_t token : format.Prompt(chat.messages, chat.tools)) {
    if (token != kImagePlaceholder) {
      prompt.add_tokens(token);
      continue;
    }
    const VisionConfig* vision = model.facts.vision.get();
    if (vision == nullptr) return BadInput("this model takes no images");
    RETURN_IF_ERROR(CheckRoom(model, prompt.tokens_size()));
    const std::string& file = chat.images.at(prompt.images_size());
    const std::string name = absl::StrCat("image ", prompt.images_size() + 1);
    RETURN_IF_ERROR(WithContext(DecodeImage(file).status(), name));
    ASSIGN_OR_RETURN(const ImageGrid grid, WithContext(ReadPatchGrid(*vision, file), name));
    proto::RequestImage& image = *prompt.add_images();
    image.set_position(prompt.tokens_size());
    image.set_file(file);
    prompt.mutable_tokens()->Resize(prompt.tokens_size() + SpanTokens(*vision, grid), vision->image_token);
  }
  return prompt;
}

// Adds each prompt's choices to `order`.
absl::Status AddChoices(const ServedModel& model, const api::Options& options,
                        std::vector<proto::GenerateRequest> prompts, Order& order) {
  constexpr double kLeastTopP = 1e-9;  // To the engine, 0 means off.
  if (prompts.size() * options.choices > Batcher::kMaxSequences) {
    return BadInput("a request may have ", Batcher::kMaxSequences, " choices in all");
  }
  int64_t bytes = 0;
  for (proto::GenerateRequest& request : prompts) {
    if (request.tokens().empty()) return BadInput("the prompt has no tokens");
    RETURN_IF_ERROR(CheckRoom(model, request.tokens_size()));
    if (const int32_t largest = std::ranges::max(request.tokens()); largest >= model.facts.vocab_size) {
      return BadInput("token ", largest, " is outside the vocabulary of ", model.facts.vocab_size);
    }
    bytes += static_cast<int64_t>(request.ByteSizeLong()) * options.choices;
    if (bytes > kMaxOrderBytes) return BadInput("n copies of the prompt may take 256 MiB");
    request.mutable_sampling()->set_temperature(static_cast<float>(options.temperature.value_or(1)));
    request.mutable_sampling()->set_top_p(static_cast<float>(std::max(options.top_p.value_or(1), kLeastTopP)));
    request.set_max_new_tokens(options.max_tokens.value_or(model.max_context));
    request.set_top_logprobs(options.top_logprobs);
    request.set_routing_from(static_cast<int32_t>(model.max_context));  // None is wanted.
    request.mutable_stop_tokens()->Assign(order.rules.stop_tokens.begin(), order.rules.stop_tokens.end());
    const uint64_t seed = options.seed ? *options.seed : FreshBits();
    for (int choice = 0; choice < options.choices; ++choice) {
      order.requests.emplace_back(request).set_seed(choice == 0 ? seed : RandomBits(seed, choice));
    }
  }
  return absl::OkStatus();
}

// Fills in all but how the answer is written, and returns the head for that.
absl::StatusOr<api::ReplyHead> OrderChat(const ServedModel& model, std::string_view body, api::ChatRequest& chat,
                                         Order& order) {
  if (chat.requires_call) return BadInput("tool_choice must be auto or none: the server cannot force a call");
  chat.options.model = model.name;
  ASSIGN_OR_RETURN(const Json json, api::ParseBody(body));
  ASSIGN_OR_RETURN(order.rules, ReadRules(model, chat.options, api::Field(json)));
  order.rules.calls = !chat.tools.empty();
  ASSIGN_OR_RETURN(const proto::GenerateRequest prompt, ChatPrompt(model, *order.rules.format, chat));
  RETURN_IF_ERROR(AddChoices(model, chat.options, {prompt}, order));
  return api::ReplyHead{.id = FreshId(),
                        .unix_seconds = absl::ToUnixSeconds(absl::Now()),
                        .prompt = {prompt.tokens().begin(), prompt.tokens().end()}};
}

api::openai::CompletionHead::Prompt RawPrompt(const Tokenizer& tokenizer, const api::openai::CompletionRequest& request,
                                              const api::openai::CompletionRequest::Prompt& given) {
  if (const auto* tokens = std::get_if<std::vector<int32_t>>(&given)) {
    return {.tokens = *tokens, .echo = request.echo ? ToValidUtf8(tokenizer.Decode(*tokens)) : ""};
  }
  const auto& text = std::get<std::string>(given);
  std::vector<int32_t> tokens = tokenizer.EncodeWithSpecialTokens(text);
  if (const std::optional<int32_t> bos = tokenizer.bos(); bos && request.add_special_tokens) {
    if (tokens.empty() || tokens.front() != *bos) tokens.insert(tokens.begin(), *bos);
  }
  return {.tokens = std::move(tokens), .echo = request.echo ? text : ""};
}

}  // namespace

absl::StatusOr<Order> OrderChatCompletion(const ServedModel& model, std::string_view body) {
  ASSIGN_OR_RETURN(api::ChatRequest chat, api::openai::ParseChatRequest(body));
  Order order;
  ASSIGN_OR_RETURN(api::ReplyHead head, OrderChat(model, body, chat, order));
  if (chat.options.stream) {
    order.stream = api::openai::NewChatStream(chat.options, std::move(head));
  } else {
    order.write_body = std::bind_front(api::openai::ChatReplyBody, chat.options, std::move(head));
  }
  return order;
}

absl::StatusOr<Order> OrderMessage(const ServedModel& model, std::string_view body) {
  ASSIGN_OR_RETURN(api::ChatRequest chat, api::anthropic::ParseChatRequest(body));
  Order order;
  ASSIGN_OR_RETURN(api::ReplyHead head, OrderChat(model, body, chat, order));
  if (chat.options.stream) {
    order.stream = api::anthropic::NewChatStream(chat.options, std::move(head));
  } else {
    order.write_body = [options = chat.options, head = std::move(head)](const auto& choices, int64_t sampled_tokens) {
      return api::anthropic::ChatReplyBody(options, head, choices.front(), sampled_tokens);
    };
  }
  return order;
}

absl::StatusOr<int64_t> CountMessageTokens(const ServedModel& model, std::string_view body) {
  ASSIGN_OR_RETURN(const api::ChatRequest chat, api::anthropic::ParseChatRequest(body));
  ASSIGN_OR_RETURN(const Json json, api::ParseBody(body));
  ASSIGN_OR_RETURN(const ReplyRules rules, ReadRules(model, chat.options, api::Field(json)));
  ASSIGN_OR_RETURN(const proto::GenerateRequest prompt, ChatPrompt(model, *rules.format, chat));
  return prompt.tokens_size();
}

absl::StatusOr<Order> OrderCompletion(const ServedModel& model, std::string_view body) {
  ASSIGN_OR_RETURN(api::openai::CompletionRequest request, api::openai::ParseCompletionRequest(body));
  request.options.model = model.name;
  ASSIGN_OR_RETURN(const Json json, api::ParseBody(body));
  Order order;
  ASSIGN_OR_RETURN(order.rules, ReadRules(model, request.options, api::Field(json)));
  order.rules.raw = true;
  if (!request.options.ignore_eos) std::ranges::copy(model.facts.eos_ids, std::back_inserter(order.rules.stop_tokens));

  api::openai::CompletionHead head = {.id = FreshId(), .unix_seconds = absl::ToUnixSeconds(absl::Now())};
  std::vector<proto::GenerateRequest> prompts;
  for (const api::openai::CompletionRequest::Prompt& given : request.prompts) {
    const auto& tokens = head.prompts.emplace_back(RawPrompt(model.format->tokenizer(), request, given)).tokens;
    prompts.emplace_back().mutable_tokens()->Assign(tokens.begin(), tokens.end());
  }
  RETURN_IF_ERROR(AddChoices(model, request.options, std::move(prompts), order));
  if (request.options.stream) {
    order.stream = api::openai::NewCompletionStream(request.options, std::move(head));
  } else {
    order.write_body = std::bind_front(api::openai::CompletionBody, request.options, std::move(head));
  }
  return order;
}

}  // namespace baton
