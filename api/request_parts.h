// The parts of a request that both APIs spell alike.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "api/chat.h"
#include "api/fields.h"

namespace baton::api {

inline constexpr size_t kMaxTools = 1024;

// `model`, `max_tokens`, `temperature`, `top_p` and `stream`.
absl::StatusOr<Options> ReadSharedOptions(const Field& body);

// A string, or a list of them.
absl::StatusOr<std::vector<std::string>> ReadStopSequences(const Field& stop);

// `function` has a name, a description, and its schema under `schema_key`.
absl::StatusOr<Tool> ReadTool(const Field& function, std::string_view schema_key);

// Appends to a text that came in parts.
void AppendParagraph(std::string_view paragraph, std::string& text);

// Decodes `base64`, which came from `source`, as an image of `message`.
absl::Status AddImage(const Field& source, std::string_view base64, Message& message, ChatRequest& request);

// Collects messages. Chat formats have no call ids, so it puts tool results into the order of their calls.
class ConversationBuilder {
 public:
  void Add(Message message);
  void AddReply(Message reply, std::vector<std::string> call_ids);
  void AddResult(Message result, const std::string& call_id);
  std::vector<Message> Finish() &&;

 private:
  void FlushResults();

  std::vector<Message> messages_;
  absl::flat_hash_map<std::string, size_t> call_indexes_;  // Of the last reply.
  std::vector<std::pair<size_t, Message>> results_;        // Each with the index of its call.
};

}  // namespace baton::api
