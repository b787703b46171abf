// Tool calls and reasoning as models write them in the text of a reply.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "audit/readers/logged_call.h"

namespace baton::audit {

// The reasoning and the rest. The opening <think> may be missing, since many prompts end with it.
std::pair<std::string_view, std::string_view> SplitThinking(std::string_view reply);

struct InlineCalls {
  std::string text;  // Less the calls that could be parsed.
  std::vector<LoggedCall> calls;
};

// Reads the forms of Hermes, Qwen3-Coder, Llama 3, DeepSeek, GLM and Terminus, and tags that hold a command.
InlineCalls FindInlineCalls(std::string_view reply);

}  // namespace baton::audit
