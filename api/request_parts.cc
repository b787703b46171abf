#include "api/request_parts.h"

#include <algorithm>
#include <limits>

#include "absl/strings/escaping.h"
#include "base/status.h"

namespace baton::api {

absl::StatusOr<Options> ReadSharedOptions(const Field& body) {
  constexpr size_t kLongestModelName = 1024;  // Every event of a stream repeats it.
  Options options;
  ASSIGN_OR_RETURN(options.model, body["model"].String());
  if (options.model.size() > kLongestModelName) return body["model"].Error("is too long");
  ASSIGN_OR_RETURN(options.max_tokens, body["max_tokens"].Integer(1, std::numeric_limits<int32_t>::max()));
  ASSIGN_OR_RETURN(options.temperature, body["temperature"].Number(0, 100));
  ASSIGN_OR_RETURN(options.top_p, body["top_p"].Number(0, 1));
  ASSIGN_OR_RETURN(options.stream, body["stream"].Bool());
  return options;
}

absl::StatusOr<std::vector<std::string>> ReadStopSequences(const Field& stop) {
  constexpr size_t kMostSequences = 64;
  constexpr size_t kLongestSequence = 1024;
  std::vector<Field> items = {stop};
  if (!stop.json().is_string()) {
    ASSIGN_OR_RETURN(items, stop.List(kMostSequences));
  }
  std::vector<std::string> sequences;
  for (const Field& item : items) {
    ASSIGN_OR_RETURN(std::string sequence, item.RequiredString());
    if (sequence.size() > kLongestSequence) {
      return item.Error(absl::StrCat("may have at most ", kLongestSequence, " bytes"));
    }
    if (!sequence.empty()) sequences.push_back(std::move(sequence));
  }
  return sequences;
}

absl::StatusOr<Tool> ReadTool(const Field& function, std::string_view schema_key) {
  RETURN_IF_ERROR(function.RequireObject());
  Tool tool{.parameters_json = R"({"type":"object","properties":{}})"};
  ASSIGN_OR_RETURN(tool.name, function["name"].RequiredString());
  ASSIGN_OR_RETURN(tool.description, function["description"].String());
  if (const Field schema = function[schema_key]; schema.present()) {
    RETURN_IF_ERROR(schema.RequireObject());
    tool.parameters_json = DumpJson(schema.json());
  }
  return tool;
}

void AppendParagraph(std::string_view paragraph, std::string& text) {
  absl::StrAppend(&text, text.empty() || paragraph.empty() ? "" : "\n", paragraph);
}

absl::Status AddImage(const Field& source, std::string_view base64, Message& message, ChatRequest& request) {
  if (message.role != Role::kUser && message.role != Role::kTool) {
    return source.Error("is an image, which only a user's message or a tool's result may hold");
  }
  if (!absl::Base64Unescape(base64, &request.images.emplace_back())) return source.Error("is not valid base64");
  ++message.images;
  return absl::OkStatus();
}

void ConversationBuilder::Add(Message message) {
  FlushResults();
  // Chat formats know one opening system message.
  if (message.role == Role::kSystem && messages_.size() == 1 && messages_.front().role == Role::kSystem) {
    return AppendParagraph(message.content, messages_.front().content);
  }
  messages_.push_back(std::move(message));
}

void ConversationBuilder::AddReply(Message reply, std::vector<std::string> call_ids) {
  Add(std::move(reply));
  call_indexes_.clear();
  for (size_t i = 0; i < call_ids.size(); ++i) call_indexes_.try_emplace(std::move(call_ids[i]), i);
}

void ConversationBuilder::AddResult(Message result, const std::string& call_id) {
  const auto call = call_indexes_.find(call_id);
  results_.emplace_back(call == call_indexes_.end() ? std::numeric_limits<size_t>::max() : call->second,
                        std::move(result));
}

void ConversationBuilder::FlushResults() {
  // Images are listed as they came, so their messages must stay as they came.
  if (std::ranges::all_of(results_, [](const auto& result) { return result.second.images == 0; })) {
    std::ranges::stable_sort(results_, {}, &std::pair<size_t, Message>::first);
  }
  for (auto& [call, result] : results_) messages_.push_back(std::move(result));
  results_.clear();
}

std::vector<Message> ConversationBuilder::Finish() && {
  FlushResults();
  return std::move(messages_);
}

}  // namespace baton::api
