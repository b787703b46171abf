#include <utility>

#include "api/anthropic.h"
#include "api/request_parts.h"
#include "base/status.h"

namespace baton::api::anthropic {
namespace {

absl::Status ReadTextOrImage(const Field& block, Message& message, ChatRequest& request) {
  ASSIGN_OR_RETURN(const std::string type, block["type"].RequiredString());
  if (type == "text") {
    ASSIGN_OR_RETURN(const std::string text, block["text"].RequiredString());
    AppendParagraph(text, message.content);
    return absl::OkStatus();
  }
  if (type != "image") return block["type"].Error("is not a kind of block that is supported here");
  const Field source = block["source"];
  if (source["type"].json() != "base64")
    return source["type"].Error("must be base64, since the server fetches nothing");
  ASSIGN_OR_RETURN(const std::string data, source["data"].RequiredString());
  return AddImage(source["data"], data, message, request);
}

// Sets the message's text if `content` is a string, and otherwise returns its blocks.
absl::StatusOr<std::vector<Field>> ReadBlocks(const Field& content, Message& message) {
  if (content.json().is_string()) {
    message.content = content.json().get<std::string>();
    return std::vector<Field>();
  }
  if (content.present() && !content.json().is_array()) return content.Error("must be a string or a list of blocks");
  return content.List();
}

absl::StatusOr<Message> ReadPlainMessage(Role role, const Field& content, ChatRequest& request) {
  Message message{.role = role};
  ASSIGN_OR_RETURN(const std::vector<Field> blocks, ReadBlocks(content, message));
  for (const Field& block : blocks) RETURN_IF_ERROR(ReadTextOrImage(block, message, request));
  return message;
}

absl::Status ReadUserTurn(const Field& content, ConversationBuilder& conversation, ChatRequest& request) {
  Message rest{.role = Role::kUser};
  ASSIGN_OR_RETURN(const std::vector<Field> blocks, ReadBlocks(content, rest));
  std::vector<Field> others;
  for (const Field& block : blocks) {
    if (block["type"].json() != "tool_result") {
      others.push_back(block);
      continue;
    }
    ASSIGN_OR_RETURN(const std::string call_id, block["tool_use_id"].RequiredString());
    ASSIGN_OR_RETURN(Message result, ReadPlainMessage(Role::kTool, block["content"], request));
    conversation.AddResult(std::move(result), call_id);
  }
  for (const Field& block : others) RETURN_IF_ERROR(ReadTextOrImage(block, rest, request));
  if (blocks.empty() || !others.empty()) conversation.Add(std::move(rest));
  return absl::OkStatus();
}

absl::Status ReadAssistantTurn(const Field& content, ConversationBuilder& conversation, ChatRequest& request) {
  Message reply{.role = Role::kAssistant};
  std::vector<std::string> ids;
  ASSIGN_OR_RETURN(const std::vector<Field> blocks, ReadBlocks(content, reply));
  for (const Field& block : blocks) {
    const Json type = block["type"].json();
    if (type == "tool_use") {
      ToolCall& call = reply.tool_calls.emplace_back();
      ASSIGN_OR_RETURN(call.name, block["name"].RequiredString());
      RETURN_IF_ERROR(block["input"].RequireObject());
      call.arguments_json = DumpJson(block["input"].json());
      ASSIGN_OR_RETURN(ids.emplace_back(), block["id"].String());
    } else if (type == "thinking") {
      ASSIGN_OR_RETURN(const std::string thought, block["thinking"].String());
      AppendParagraph(thought, reply.reasoning);
    } else if (type != "redacted_thinking") {
      RETURN_IF_ERROR(ReadTextOrImage(block, reply, request));
    }
  }
  conversation.AddReply(std::move(reply), std::move(ids));
  return absl::OkStatus();
}

absl::Status ReadTurns(const Field& body, ChatRequest& request) {
  ConversationBuilder conversation;
  ASSIGN_OR_RETURN(Message system, ReadPlainMessage(Role::kSystem, body["system"], request));
  if (!system.content.empty()) conversation.Add(std::move(system));
  ASSIGN_OR_RETURN(const std::vector<Field> turns, body["messages"].List());
  if (turns.empty()) return body["messages"].Error("must have at least one message");
  for (const Field& turn : turns) {
    RETURN_IF_ERROR(turn.RequireObject());
    const Field content = turn["content"];
    if (!content.present()) return content.Error("is required");
    if (const Json role = turn["role"].json(); role == "user") {
      RETURN_IF_ERROR(ReadUserTurn(content, conversation, request));
    } else if (role == "assistant") {
      if (&turn == &turns.back())
        return turn.Error("is the assistant's, and beginning its reply for it is not supported");
      RETURN_IF_ERROR(ReadAssistantTurn(content, conversation, request));
    } else if (role == "system") {
      ASSIGN_OR_RETURN(Message instruction, ReadPlainMessage(Role::kSystem, content, request));
      conversation.Add(std::move(instruction));
    } else {
      return turn["role"].Error("must be user or assistant");
    }
  }
  request.messages = std::move(conversation).Finish();
  return absl::OkStatus();
}

absl::Status ReadToolList(const Field& body, ChatRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<Field> tools, body["tools"].List(kMaxTools));
  for (const Field& tool : tools) {
    if (tool["type"].present() && tool["type"].json() != "custom") {
      return tool["type"].Error("names one of Anthropic's own tools, which this model does not have");
    }
    ASSIGN_OR_RETURN(request.tools.emplace_back(), ReadTool(tool, "input_schema"));
  }
  if (!body["tool_choice"].present()) return absl::OkStatus();
  const Field choice = body["tool_choice"]["type"];
  request.requires_call = choice.json() == "any" || choice.json() == "tool";
  if (choice.json() == "none") {
    request.tools.clear();
  } else if (!request.requires_call && choice.json() != "auto") {
    return choice.Error("must be auto, any, tool or none");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ChatRequest> ParseChatRequest(std::string_view body) {
  ASSIGN_OR_RETURN(const Json json, ParseBody(body));
  const Field root(json);
  ChatRequest request;
  ASSIGN_OR_RETURN(request.options, ReadSharedOptions(root));
  ASSIGN_OR_RETURN(request.options.stop, ReadStopSequences(root["stop_sequences"]));
  RETURN_IF_ERROR(ReadTurns(root, request));
  RETURN_IF_ERROR(ReadToolList(root, request));
  return request;
}

}  // namespace baton::api::anthropic
