// What a request's body asks the engine for, and how the answer is to be written.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "api/chat.h"
#include "model/facts.h"
#include "model/text/chat_format.h"
#include "proto/worker.pb.h"
#include "tools/serve/reply_reader.h"

namespace baton {

struct ServedModel {
  std::string name;
  ModelFacts facts;
  int64_t max_context = 0;
  bool thinks = false;  // Unless a request says otherwise.
  std::shared_ptr<const ChatFormat> format;
  std::shared_ptr<const ChatFormat> thinking_format;
};

struct Order {
  std::vector<proto::GenerateRequest> requests;  // One for each choice.
  ReplyRules rules;
  // Exactly one of these is set.
  std::unique_ptr<api::ReplyStream> stream;
  std::function<std::string(const std::vector<api::Choice>&, int64_t sampled_tokens)> write_body;
};

// OutOfRange if a prompt leaves no room in the context, and InvalidArgument for any other flaw.
absl::StatusOr<Order> OrderChatCompletion(const ServedModel& model, std::string_view body);
absl::StatusOr<Order> OrderCompletion(const ServedModel& model, std::string_view body);
absl::StatusOr<Order> OrderMessage(const ServedModel& model, std::string_view body);

// For a body like OrderMessage's.
absl::StatusOr<int64_t> CountMessageTokens(const ServedModel& model, std::string_view body);

}  // namespace baton
