// Chat messages as OpenAI, Anthropic, Inspect, mini-swe-agent and ShareGPT shape them.
#pragma once

#include <optional>
#include <string>

#include "audit/readers/transcript.h"
#include "base/json.h"

namespace baton::audit {

bool IsMessage(const Json& value);
// An array with a message among its first elements.
bool IsMessageList(const Json& value);
bool IsFromAgent(const Json& message);

// What is not a message is noted as unread.
void ReadMessage(const Json& message, Transcript& transcript);
void ReadMessages(const Json& messages, Transcript& transcript);

// The text of a string, of a list of parts, or else of the JSON.
std::string ContentText(const Json& content);

// As a result or its `extra` states it.
std::optional<int> ExitCodeIn(const Json& result);

}  // namespace baton::audit
