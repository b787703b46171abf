#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "api/openai.h"
#include "api/request_parts.h"
#include "base/status.h"

namespace baton::api::openai {
namespace {

absl::StatusOr<Role> ReadRole(const Field& field) {
  ASSIGN_OR_RETURN(const std::string role, field.RequiredString());
  if (role == "system" || role == "developer") return Role::kSystem;
  if (role == "user") return Role::kUser;
  if (role == "assistant") return Role::kAssistant;
  if (role == "tool" || role == "function") return Role::kTool;
  return field.Error("must be system, developer, user, assistant or tool");
}

absl::Status ReadImageUrl(const Field& field, Message& message, ChatRequest& request) {
  constexpr std::string_view kEncoding = ";base64,";
  ASSIGN_OR_RETURN(const std::string url, field.RequiredString());
  const size_t mark = url.find(kEncoding);
  if (!url.starts_with("data:") || mark == std::string::npos) {
    return field.Error("must be a data: URL in base64, since the server fetches nothing");
  }
  return AddImage(field, std::string_view(url).substr(mark + kEncoding.size()), message, request);
}

absl::Status ReadContent(const Field& content, Message& message, ChatRequest& request) {
  if (!content.json().is_array()) {
    if (content.present() && !content.json().is_string()) return content.Error("must be a string or a list of parts");
    ASSIGN_OR_RETURN(message.content, message.role == Role::kAssistant ? content.String() : content.RequiredString());
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::vector<Field> parts, content.List());
  for (const Field& part : parts) {
    ASSIGN_OR_RETURN(const std::string type, part["type"].RequiredString());
    if (type == "text" || type == "refusal") {
      ASSIGN_OR_RETURN(const std::string text, part[type].RequiredString());
      AppendParagraph(text, message.content);
    } else if (type == "image_url") {
      RETURN_IF_ERROR(ReadImageUrl(part[type]["url"], message, request));
    } else {
      return part["type"].Error("must be text or image_url");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ToolCall> ReadCall(const Field& function) {
  ToolCall call;
  ASSIGN_OR_RETURN(call.name, function["name"].RequiredString());
  const Field arguments = function["arguments"];
  Json object = arguments.present() ? arguments.json() : Json::object();
  if (object.is_string()) {
    const std::string text = object.get<std::string>();
    object = absl::StripAsciiWhitespace(text).empty() ? Json::object() : ParseJson(text).value_or(Json());
  }
  if (!object.is_object()) return arguments.Error("must hold a JSON object");
  call.arguments_json = DumpJson(object);
  return call;
}

absl::Status ReadReply(const Field& field, Message reply, ConversationBuilder& conversation) {
  const Field reasoning = field["reasoning_content"].present() ? field["reasoning_content"] : field["reasoning"];
  ASSIGN_OR_RETURN(reply.reasoning, reasoning.String());
  ASSIGN_OR_RETURN(const std::vector<Field> calls, field["tool_calls"].List());
  std::vector<std::string> ids;
  for (const Field& call : calls) {
    ASSIGN_OR_RETURN(reply.tool_calls.emplace_back(), ReadCall(call["function"]));
    ASSIGN_OR_RETURN(ids.emplace_back(), call["id"].String());
  }
  conversation.AddReply(std::move(reply), std::move(ids));
  return absl::OkStatus();
}

absl::Status ReadMessages(const Field& list, ChatRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<Field> fields, list.List());
  if (fields.empty()) return list.Error("must have at least one message");
  ConversationBuilder conversation;
  for (const Field& field : fields) {
    RETURN_IF_ERROR(field.RequireObject());
    Message message;
    ASSIGN_OR_RETURN(message.role, ReadRole(field["role"]));
    RETURN_IF_ERROR(ReadContent(field["content"], message, request));
    if (message.role == Role::kAssistant) {
      RETURN_IF_ERROR(ReadReply(field, std::move(message), conversation));
    } else if (message.role == Role::kTool) {
      ASSIGN_OR_RETURN(const std::string call_id, field["tool_call_id"].String());
      conversation.AddResult(std::move(message), call_id);
    } else {
      conversation.Add(std::move(message));
    }
  }
  request.messages = std::move(conversation).Finish();
  return absl::OkStatus();
}

absl::Status ReadTools(const Field& body, ChatRequest& request) {
  if (body["functions"].present()) return body["functions"].Error("is not supported; use tools");
  ASSIGN_OR_RETURN(const std::vector<Field> tools, body["tools"].List(kMaxTools));
  for (const Field& tool : tools) {
    if (tool["type"].present() && tool["type"].json() != "function") return tool["type"].Error("must be function");
    ASSIGN_OR_RETURN(request.tools.emplace_back(), ReadTool(tool["function"], "parameters"));
  }
  const Field choice = body["tool_choice"];
  request.requires_call = choice.json() == "required" || choice["function"].present();
  if (choice.json() == "none") {
    request.tools.clear();
  } else if (choice.present() && !choice.json().is_object() && !request.requires_call && choice.json() != "auto") {
    return choice.Error("must be none, auto, required or a function");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Options> ReadOptions(const Field& body) {
  using Int64 = std::numeric_limits<int64_t>;
  constexpr int kMostChoices = 128;
  ASSIGN_OR_RETURN(Options options, ReadSharedOptions(body));
  if (const Field limit = body["max_completion_tokens"]; limit.present()) {
    ASSIGN_OR_RETURN(options.max_tokens, limit.Integer(1, std::numeric_limits<int32_t>::max()));
  }
  ASSIGN_OR_RETURN(options.seed, body["seed"].Integer(Int64::min(), Int64::max()));
  ASSIGN_OR_RETURN(options.stop, ReadStopSequences(body["stop"]));
  ASSIGN_OR_RETURN(const std::optional<int64_t> choices, body["n"].Integer(1, kMostChoices));
  options.choices = static_cast<int>(choices.value_or(1));
  ASSIGN_OR_RETURN(options.include_usage, body["stream_options"]["include_usage"].Bool());
  ASSIGN_OR_RETURN(options.return_token_ids, body["return_token_ids"].Bool());
  ASSIGN_OR_RETURN(options.ignore_eos, body["ignore_eos"].Bool());
  return options;
}

absl::StatusOr<ChatRequest> ParseChatRequest(std::string_view body) {
  constexpr int kMostAlternatives = 20;
  ASSIGN_OR_RETURN(const Json json, ParseBody(body));
  const Field root(json);
  ChatRequest request;
  ASSIGN_OR_RETURN(request.options, ReadOptions(root));
  ASSIGN_OR_RETURN(request.options.logprobs, root["logprobs"].Bool());
  ASSIGN_OR_RETURN(const std::optional<int64_t> alternatives, root["top_logprobs"].Integer(0, kMostAlternatives));
  request.options.top_logprobs = static_cast<int>(alternatives.value_or(0));
  if (request.options.top_logprobs > 0 && !request.options.logprobs) {
    return root["top_logprobs"].Error("needs logprobs to be true");
  }
  RETURN_IF_ERROR(ReadMessages(root["messages"], request));
  RETURN_IF_ERROR(ReadTools(root, request));
  return request;
}

}  // namespace baton::api::openai
