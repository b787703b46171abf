#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "audit/judge/judge.h"

namespace baton::audit {

// The text of the endpoint's reply to a system and a user message. It tries again, a few times, if the endpoint is busy
// or drops the connection, and follows no redirect. An error may quote the endpoint, and so hold the key.
absl::StatusOr<std::string> CompleteChat(const JudgeOptions& endpoint, std::string_view system, std::string_view user);

}  // namespace baton::audit
