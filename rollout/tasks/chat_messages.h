// Messages in OpenAI's chat format, as prompts and demonstrations give them.
#pragma once

#include "absl/status/statusor.h"
#include "base/json.h"
#include "model/text/message.h"
#include "proto/task.pb.h"

namespace baton {

absl::StatusOr<Message> ReadChatMessage(const Json& json);

// Reads "prompt": a text, or a conversation that ends with the user's message.
absl::Status ReadPrompt(const Json& row, proto::Task& task);

}  // namespace baton
