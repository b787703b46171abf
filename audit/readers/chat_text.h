// Conversations that a chat template flattened into one text, as trainers dump them.
#pragma once

#include <string_view>

#include "audit/readers/transcript.h"

namespace baton::audit {

bool HasRoleTokens(std::string_view text);

// `response` starts inside the agent's turn. Special tokens may have been dropped, leaving the roles as bare words.
void ReadChatText(std::string_view prompt, std::string_view response, Transcript& transcript);

}  // namespace baton::audit
