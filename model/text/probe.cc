// Lets the Python tests compare this package with its reference libraries: `probe REQUEST.json` prints a JSON reply.
#include <cstdio>

#include "base/json.h"
#include "base/status.h"
#include "model/text/chat_format.h"
#include "model/text/hub.h"

namespace baton {

NLOHMANN_JSON_SERIALIZE_ENUM(
    Role, {{Role::kSystem, "system"}, {Role::kUser, "user"}, {Role::kAssistant, "assistant"}, {Role::kTool, "tool"}})
NLOHMANN_JSON_SERIALIZE_ENUM(ModelFiles, {{ModelFiles::kConfig, "config"},
                                          {ModelFiles::kTokenizer, "tokenizer"},
                                          {ModelFiles::kWeights, "weights"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tool, name, description, parameters_json)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ToolCall, name, arguments_json)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Message, role, content, reasoning, tool_calls)

namespace {

absl::StatusOr<Json> Encode(const Json& request) {
  ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Load(request["model"].get<std::string>()));
  Json results = Json::array();
  for (const std::string text : request["texts"]) {
    const std::vector<int32_t> ids = tokenizer.EncodeWithSpecialTokens(text);
    results.push_back({{"ids", ids}, {"plain", tokenizer.EncodePlain(text)}, {"decoded", tokenizer.Decode(ids)}});
  }
  return results;
}

// Writes a conversation whole, and again as a rollout would: a prompt, then replies and what follows them.
Json Converse(const ChatFormat& format, const std::vector<Message>& messages, const std::vector<Tool>& tools) {
  std::vector<int32_t> ids;
  const auto append = [&](const std::vector<int32_t>& more) { ids.insert(ids.end(), more.begin(), more.end()); };
  std::vector<Message> inputs;
  const auto append_inputs = [&] {
    append(ids.empty() ? format.Prompt(inputs, tools) : format.AfterReply(ids.back(), inputs));
    inputs.clear();
  };
  std::vector<Message> parsed;
  for (const Message& message : messages) {
    if (message.role != Role::kAssistant) {
      inputs.push_back(message);
      continue;
    }
    append_inputs();
    append(format.RenderReply(message));
    parsed.push_back(format.ParseReply(format.RenderReply(message)).message);
  }
  append_inputs();
  return {{"whole", format.Prompt(messages, tools)}, {"appended", ids}, {"parsed", parsed}};
}

absl::StatusOr<Json> Chat(const Json& request) {
  ASSIGN_OR_RETURN(const auto format,
                   ChatFormat::Load(request["model"].get<std::string>(), {.thinking = request["thinking"]}));
  Json results = Json::array();
  for (const Json& conversation : request["conversations"]) {
    results.push_back(Converse(*format, conversation["messages"], conversation["tools"]));
  }
  return Json{{"name", format->name()}, {"stop_tokens", format->stop_tokens()}, {"conversations", results}};
}

absl::StatusOr<Json> Answer(const Json& request) {
  if (request.contains("texts")) return Encode(request);
  if (request.contains("conversations")) return Chat(request);
  ASSIGN_OR_RETURN(const auto folder, ResolveModel(request["model"].get<std::string>(), request["files"]));
  return Json(folder.string());
}

absl::Status Run(const char* request_file) {
  ASSIGN_OR_RETURN(const Json request, ReadJsonFile(request_file));
  ASSIGN_OR_RETURN(const Json reply, Answer(request));
  std::puts(DumpJson(reply).c_str());
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  return baton::ReportAndExitCode(argc == 2 ? baton::Run(argv[1]) : baton::BadInput("usage: probe REQUEST.json"));
}
