#include "audit/readers/messages.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "audit/readers/fields.h"
#include "audit/readers/logged_call.h"

namespace baton::audit {
namespace {

std::string RoleOf(const Json& message) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(TextOf(FirstString(message, {"role", "from"}))));
}

std::string_view TypeOf(const Json& item) { return TextOf(Field(item, "type")); }

const Json& ContentOf(const Json& message) { return FirstField(message, {"content", "value", "parts", "text"}); }

void AppendParagraph(std::string_view more, std::string& text) {
  absl::StrAppend(&text, text.empty() || more.empty() ? "" : "\n", more);
}

bool IsCallItem(const Json& item) {
  const std::string_view type = TypeOf(item);
  return type.ends_with("_call") || type.ends_with("tool_use") || HasField(item, "functionCall");
}

bool IsResultItem(const Json& item) {
  return TypeOf(item).ends_with("_call_output") || TypeOf(item).ends_with("tool_result");
}

bool IsMediaPart(const Json& part) { return ContainsOneOf(TypeOf(part), {"image", "audio", "video"}); }

void ReadResult(const Json& result, Transcript& transcript) {
  std::string text = ContentText(FirstField(result, {"content", "output", "value", "parts", "text"}));
  AppendParagraph(TextOf(Field(Field(result, "error"), "message")), text);
  transcript.AddResult(NameOf(FirstField(result, {"tool_call_id", "tool_use_id", "call_id"})), text,
                       ExitCodeIn(result));
}

// The pieces of one reply, from its message's fields and parts.
class ReplyReader {
 public:
  explicit ReplyReader(Transcript& transcript) : transcript_(transcript) {}

  void ReadFields(const Json& message) {
    AppendParagraph(TextOf(FirstString(message, {"reasoning_content", "reasoning", "thinking"})), reasoning_);
    const Json& content = FirstField(message, {"content", "value", "parts", "text", "output"});
    if (!content.is_array() && !content.is_null()) ReadPart(content);
    for (const Json& part : ElementsOf(content)) ReadPart(part);

    // A call that is both a part and a field is the same call.
    const Json& listed = FirstField(message, {"tool_calls", "function_call"});
    if (listed.is_string() ? !TextOf(listed).empty() : !listed.empty()) {
      std::erase_if(calls_, [](const LoggedCall& call) { return !call.broken && call.id.empty(); });
      if (!listed.is_array()) AddListed(listed);
      for (const Json& call : ElementsOf(listed)) AddListed(call);
    }
    if (!calls_.empty()) return;
    for (const Json& action : ElementsOf(Field(Field(message, "extra"), "actions"))) {  // mini-swe-agent's.
      calls_.push_back({.id = NameOf(Field(action, "tool_call_id")), .tool = "bash", .arguments = action});
    }
    if (const Json& action = Field(message, "action"); action.is_string()) {  // SWE-agent's.
      calls_.push_back({.tool = "bash", .arguments = {{"command", action}}});
    }
    for (const Json& call : ElementsOf(FirstField(message, {"unparsed_tool_calls", "invalid_tool_calls"}))) {
      calls_.push_back({.arguments = call, .broken = true});
    }
  }

  void ReadPart(const Json& part) {
    const std::string_view type = TypeOf(part);
    if (type == "unparsed_tool_call") {
      calls_.push_back({.arguments = Field(part, "raw_text"), .broken = true});
    } else if (IsCallItem(part)) {
      calls_.push_back(CallFromJson(part));
    } else if (IsResultItem(part)) {  // Of a tool that the provider ran.
      results_.push_back(&part);
    } else if (ContainsOneOf(type, {"thinking", "reasoning"})) {
      AppendParagraph(ContentText(FirstField(part, {"thinking", "reasoning", "text", "summary"})), reasoning_);
    } else if (type == "message") {
      AppendParagraph(ContentText(ContentOf(part)), text_);
    } else if (const Json& text = part.is_string() ? part : FirstString(part, {"text", "refusal"}); text.is_string()) {
      AppendParagraph(TextOf(text), text_);
    } else if (!IsMediaPart(part)) {
      transcript_.AddUnread("A part of a reply is of a kind that is not known.");
    }
  }

  void Finish() && {
    transcript_.AddReply(text_, std::move(reasoning_), std::move(calls_));
    for (const Json* result : results_) ReadResult(*result, transcript_);
  }

 private:
  void AddListed(const Json& listed) {
    LoggedCall call = CallFromJson(listed);
    if (!listed_from_) listed_from_ = calls_.size();
    const auto parts = calls_ | std::views::take(std::min(*listed_from_, kMostComparedParts));
    if (call.id.empty() || std::ranges::find(parts, call.id, &LoggedCall::id) == parts.end()) {
      calls_.push_back(std::move(call));
    }
  }

  static constexpr size_t kMostComparedParts = 100;

  Transcript& transcript_;
  std::string text_;
  std::string reasoning_;
  std::vector<LoggedCall> calls_;
  std::optional<size_t> listed_from_;  // The calls before this one are parts.
  std::vector<const Json*> results_;
};

void ReadInputMessage(const Json& message, Transcript& transcript) {
  const Json& content = ContentOf(message);
  if (std::ranges::none_of(ElementsOf(content), IsResultItem)) return ReadResult(message, transcript);
  for (const Json& part : content) {
    IsResultItem(part) ? ReadResult(part, transcript) : transcript.AddInput(ContentText(part));
  }
}

}  // namespace

bool IsMessage(const Json& value) {
  if (Field(value, "role").is_string()) {
    return IsFromAgent(value) || HasField(value, "content") || HasField(value, "parts");
  }
  return (Field(value, "from").is_string() && HasField(value, "value")) ||
         (HasField(value, "call_id") && (IsCallItem(value) || IsResultItem(value)));
}

bool IsMessageList(const Json& value) {
  return std::ranges::any_of(ElementsOf(value) | std::views::take(3), IsMessage);
}

bool IsFromAgent(const Json& message) {
  return IsOneOf(RoleOf(message), {"assistant", "gpt", "model", "ai", "agent"}) ||
         TextOf(Field(message, "object")) == "response";
}

void ReadMessage(const Json& message, Transcript& transcript) {
  const std::string role = RoleOf(message);
  if (IsFromAgent(message) || (role.empty() && (IsCallItem(message) || TypeOf(message) == "reasoning"))) {
    ReplyReader reply(transcript);
    IsFromAgent(message) ? reply.ReadFields(message) : reply.ReadPart(message);
    std::move(reply).Finish();
  } else if (role == "function_call" || role == "tool_call") {
    transcript.AddReply("", "", {CallFromJson(ContentOf(message))});
  } else if (IsResultItem(message) || IsOneOf(role, {"system", "developer", "user", "human", "tool", "function",
                                                     "ipython", "observation", "environment", "tool_response"})) {
    ReadInputMessage(message, transcript);
  } else if (role != "exit") {  // With which mini-swe-agent ends.
    transcript.AddUnread(role.empty() ? "A message is broken, or has no role."
                                      : absl::StrCat("A message has the unknown role \"", NameOf(role), "\"."));
  }
}

void ReadMessages(const Json& messages, Transcript& transcript) {
  for (const Json& message : ElementsOf(messages)) ReadMessage(message, transcript);
}

std::string ContentText(const Json& content) {
  if (content.is_string() || content.is_null()) return std::string(TextOf(content));
  if (const Json& text = Field(content, "text"); text.is_string()) return text.get<std::string>();
  if (!content.is_array()) return IsMediaPart(content) ? "" : DumpJson(content);
  std::string text;
  for (const Json& part : content) AppendParagraph(ContentText(part), text);
  return text;
}

std::optional<int> ExitCodeIn(const Json& result) {
  for (const Json* holder : {&result, &Field(result, "extra")}) {
    const std::optional<int64_t> code = IntegerOf(FirstField(*holder, {"exit_code", "returncode", "return_code"}));
    if (code) return static_cast<int>(*code);
  }
  return std::nullopt;
}

}  // namespace baton::audit
