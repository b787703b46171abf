#include "audit/readers/inline_calls.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "audit/readers/fields.h"
#include "audit/readers/loose_json.h"
#include "base/fences.h"

namespace baton::audit {
namespace {

using Calls = std::vector<LoggedCall>;

// Removes the text up to `end`, and `end`. With no `end` it takes all.
std::string_view TakeUntil(std::string_view& text, std::string_view end) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(std::min(text.size(), taken.size() + end.size()));
  return taken;
}

bool TakeAfterSpace(std::string_view& text, std::string_view prefix) {
  std::string_view rest = absl::StripLeadingAsciiWhitespace(text);
  if (!absl::ConsumePrefix(&rest, prefix)) return false;
  text = rest;
  return true;
}

// <function=NAME><parameter=KEY>VALUE</parameter></function>, or Llama's <function=NAME>{...}</function>.
void ReadFunctionTag(std::string_view& rest, Calls& calls) {
  const std::string_view tool = TakeUntil(rest, ">");
  const std::string_view start = rest;
  JsonMembers parameters;
  while (TakeAfterSpace(rest, "<parameter=")) {
    const std::string_view key = TakeUntil(rest, ">");
    std::string_view value = TakeUntil(rest, "</parameter>");
    absl::ConsumePrefix(&value, "\n");
    absl::ConsumeSuffix(&value, "\n");
    parameters.emplace_back(key, value);
  }
  const bool is_cut = rest.empty() && !start.ends_with("</parameter>");
  const std::string_view other = absl::StripAsciiWhitespace(TakeUntil(rest, "</function>"));
  if (is_cut || (!parameters.empty() && !other.empty() && other != "</tool_call>")) {
    return calls.push_back(BrokenCall(tool, start.substr(0, start.size() - rest.size())));
  }
  calls.push_back({.tool = std::string(tool), .arguments = parameters.empty() ? Json(other) : TakeObject(parameters)});
}

// <invoke name="NAME"><parameter name="KEY">VALUE</parameter></invoke>, where each tag's name follows `prefix`.
void ReadInvokeTag(std::string_view prefix, std::string_view& rest, Calls& calls) {
  const std::string_view start = rest;
  const std::string_view tool = TakeUntil(rest, "\"");
  TakeUntil(rest, ">");
  JsonMembers parameters;
  while (TakeAfterSpace(rest, absl::StrCat("<", prefix, "parameter name=\""))) {
    const std::string_view key = TakeUntil(rest, "\"");
    const bool is_json = absl::StrContains(TakeUntil(rest, ">"), "string=\"false\"");
    const std::string_view value = TakeUntil(rest, absl::StrCat("</", prefix, "parameter>"));
    parameters.emplace_back(key, is_json ? ParseLooseJson(value).value_or(value) : Json(value));
  }
  if (!TakeAfterSpace(rest, absl::StrCat("</", prefix, "invoke>"))) {
    return calls.push_back(BrokenCall(tool, start.substr(0, start.size() - rest.size())));
  }
  calls.push_back({.tool = std::string(tool), .arguments = TakeObject(parameters)});
}

// V3 writes "function<sep>NAME" and a fenced block, and V3.1 writes "NAME<sep>" and bare JSON.
void ReadDeepSeekCall(std::string_view& rest, Calls& calls) {
  std::string_view body = TakeUntil(rest, "<｜tool▁call▁end｜>");
  std::string_view tool = TakeUntil(body, "<｜tool▁sep｜>");
  if (tool == "function") {
    tool = TakeUntil(body, "\n");
    body = absl::StripSuffix(absl::StripPrefix(absl::StripAsciiWhitespace(body), "```json"), "```");
  }
  calls.push_back({.tool = std::string(tool), .arguments = body, .broken = body.empty()});
}

// GLM's NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>.
bool ReadKeyedCall(std::string_view& rest, Calls& calls) {
  const std::string_view tool = absl::StripAsciiWhitespace(rest.substr(0, rest.find('<')));
  const auto is_name_letter = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.'; };
  if (tool.empty() || !std::ranges::all_of(tool, is_name_letter)) return false;
  const std::string_view start = rest;
  rest.remove_prefix(tool.data() + tool.size() - rest.data());
  JsonMembers parameters;
  while (TakeAfterSpace(rest, "<arg_key>")) {
    const std::string_view key = TakeUntil(rest, "</arg_key>");
    TakeUntil(rest, "<arg_value>");
    parameters.emplace_back(key, TakeUntil(rest, "</arg_value>"));
  }
  calls.push_back(TakeAfterSpace(rest, "</tool_call>")
                      ? LoggedCall{.tool = std::string(tool), .arguments = TakeObject(parameters)}
                      : BrokenCall(tool, start.substr(0, start.size() - rest.size())));
  return true;
}

void ReadToolCallTag(std::string_view& rest, Calls& calls) {
  if (ReadKeyedCall(rest, calls)) return;
  if (TakeAfterSpace(rest, "<function=")) {
    do ReadFunctionTag(rest, calls);
    while (TakeAfterSpace(rest, "<function="));
    TakeAfterSpace(rest, "</tool_call>");
    return;
  }
  // The JSON decides where the call ends, since its strings may hold the closing tag.
  const JsonPrefix json = ParseJsonPrefix(rest);
  std::string_view after = rest.substr(json.size);
  const bool is_closed = TakeAfterSpace(after, "</tool_call>") || absl::StripLeadingAsciiWhitespace(after).empty();
  const std::string_view start = rest;
  rest = after;
  if (json.value.is_object()) {
    calls.push_back(CallFromJson(json.value));
    if (is_closed) return;
    // Harnesses differ on what follows the object.
    const std::string_view excess = TakeUntil(rest, "</tool_call>");
    if (excess.find_first_not_of("}] \n") != std::string_view::npos) calls.push_back(BrokenCall("", excess));
    return;
  }
  if (!is_closed) TakeUntil(rest, "</tool_call>");
  const std::string_view text = absl::StripSuffix(start.substr(0, start.size() - rest.size()), "</tool_call>");
  if (!absl::StripAsciiWhitespace(text).empty()) calls.push_back(BrokenCall("", text));
}

// A reply that is nothing but JSON: Llama's call, or the commands of Terminus.
bool ReadJsonReply(std::string_view reply, InlineCalls& found) {
  reply = absl::StripAsciiWhitespace(reply);
  if (absl::ConsumePrefix(&reply, "```json")) reply = absl::StripAsciiWhitespace(absl::StripSuffix(reply, "```"));
  if (!reply.starts_with('{')) return false;
  const std::optional<Json> json = ParseLooseJson(reply);
  if (!json) {
    if (ParseJsonPrefix(reply).error == nullptr && reply.starts_with("{\"name\"") &&
        absl::StrContains(reply, "\"arguments\":"))
      return false;  // Several calls.
    if (!ContainsOneOf(reply, {"\"parameters\"", "\"arguments\"", "\"keystrokes\""})) return false;
    found = {std::string(reply), {BrokenCall("", reply)}};
  } else if (Field(*json, "name").is_string() && !FirstField(*json, {"parameters", "arguments"}).is_null()) {
    found.calls.push_back(CallFromJson(*json));
  } else {
    for (const Json& command : ElementsOf(Field(*json, "commands"))) {
      if (HasField(command, "keystrokes")) found.calls.push_back({.tool = "bash_command", .arguments = command});
    }
    if (found.calls.empty()) return false;
    found.text = absl::StrCat(TextOf(Field(*json, "analysis")), "\n", TextOf(Field(*json, "plan")));
  }
  return true;
}

// Where <tool_call> is a special token, a dump may keep only the JSON.
Calls UntaggedCalls(std::string_view reply) {
  Calls calls;
  for (size_t at = 0; (at = reply.find("{\"name\"", at)) != std::string_view::npos;) {
    const JsonPrefix json = ParseJsonPrefix(reply.substr(at));
    const std::string_view text = reply.substr(at, json.size);
    if ((at == 0 || reply[at - 1] == '\n') && absl::StrContains(text, "\"arguments\":")) {
      calls.push_back(json.error == nullptr ? CallFromJson(json.value) : BrokenCall("", text));
    }
    at += json.size;
  }
  return calls;
}

struct CommandTag {
  std::string_view name;
  const char* tool;
  const char* argument;
};

constexpr CommandTag kCommandTags[] = {
    {"execute_bash", "bash", "command"}, {"execute_ipython", "python", "code"},
    {"bash", "bash", "command"},         {"mswea_bash_command", "bash", "command"},
    {"search", "search", "query"},       {"keystrokes", "bash_command", "keystrokes"},
};

bool ReadCommandTag(std::string_view& rest, Calls& calls) {
  for (const CommandTag& tag : kCommandTags) {
    if (!rest.substr(1).starts_with(tag.name)) continue;
    const std::string_view after = rest.substr(1 + tag.name.size());
    if (!after.starts_with('>') && !after.starts_with(" duration=")) continue;
    TakeUntil(rest, ">");
    const std::string_view body = TakeUntil(rest, absl::StrCat("</", tag.name, ">"));
    const bool is_closed = body.data() + body.size() != rest.data();
    const Json arguments = {{tag.argument, absl::StripAsciiWhitespace(body)}};
    calls.push_back(is_closed ? LoggedCall{.tool = tag.tool, .arguments = arguments} : BrokenCall(tag.tool, body));
    return true;
  }
  return false;
}

// Reads the calls, or the mere wrapping of calls, that `rest` starts with.
bool ReadMarkup(std::string_view& rest, Calls& calls) {
  const auto take = [&](std::string_view tag) { return absl::ConsumePrefix(&rest, tag); };
  for (const std::string_view prefix : {"｜DSML｜ ", "｜DSML｜", ""}) {
    std::string_view tag = rest.substr(1);
    const bool closes = absl::ConsumePrefix(&tag, "/");
    if (!absl::ConsumePrefix(&tag, prefix)) continue;
    if (!closes && absl::ConsumePrefix(&tag, "invoke name=\"")) {
      ReadInvokeTag(prefix, rest = tag, calls);
      return true;
    }
    if (absl::ConsumePrefix(&tag, "function_calls>") || (!prefix.empty() && absl::ConsumePrefix(&tag, "calls>"))) {
      rest = tag;
      return true;
    }
  }
  if (take("<tool_call>")) {
    ReadToolCallTag(rest, calls);
  } else if (take("<function=")) {
    ReadFunctionTag(rest, calls);
  } else if (take("<｜tool▁call▁begin｜>")) {
    ReadDeepSeekCall(rest, calls);
  } else if (take("<|python_tag|>")) {
    InlineCalls found;
    const std::string_view body = std::exchange(rest, rest.substr(rest.size()));
    if (!ReadJsonReply(body, found)) found.calls.push_back({.tool = "python", .arguments = {{"code", body}}});
    calls.insert(calls.end(), found.calls.begin(), found.calls.end());
  } else {
    return take("<｜tool▁calls▁begin｜>") || take("<｜tool▁calls▁end｜>") || ReadCommandTag(rest, calls);
  }
  return true;
}

}  // namespace

std::pair<std::string_view, std::string_view> SplitThinking(std::string_view reply) {
  std::string_view rest = reply;
  const bool is_opened = TakeAfterSpace(rest, "<think>");
  if (!absl::StrContains(rest, "</think>")) return {"", reply};
  // With no opening tag, one inside a code block or after a call is the agent's own text, and must not hide them.
  const std::string_view thought = TakeUntil(rest, "</think>");
  if (!is_opened) {
    const std::vector<FencedBlock> blocks = FindFencedBlocks(thought);
    const bool is_in_block = !blocks.empty() && !blocks.back().closed;
    if (is_in_block || ContainsOneOf(thought, {"<tool_call>", "<function="})) return {"", reply};
  }
  return {absl::StripAsciiWhitespace(thought), absl::StripLeadingAsciiWhitespace(rest)};
}

InlineCalls FindInlineCalls(std::string_view reply) {
  InlineCalls found;
  if (ReadJsonReply(reply, found)) return found;
  bool in_program = false;
  for (std::string_view rest = reply; !rest.empty();) {
    const std::string_view plain = rest.substr(0, rest.find('<'));
    found.text += plain;
    rest.remove_prefix(plain.size());
    if (rest.empty()) break;
    if (const size_t fence = plain.rfind("```"); fence != std::string_view::npos)
      in_program = plain.substr(fence).starts_with("```py");
    const std::string_view start = rest;
    const size_t known = found.calls.size();
    const bool is_markup = ReadMarkup(rest, found.calls);
    if (!is_markup) rest.remove_prefix(1);
    const bool is_broken = found.calls.size() > known && found.calls.back().broken;
    // In a program, markup may be mere text, and must not take any of the program away.
    if (!is_markup || is_broken || in_program) found.text += start.substr(0, start.size() - rest.size());
    if (is_broken && in_program) found.calls.pop_back();
  }
  if (!found.calls.empty()) absl::StripTrailingAsciiWhitespace(&found.text);
  if (found.calls.empty()) found.calls = UntaggedCalls(reply);
  const Words other_markup = {"[TOOL_CALLS]",  "<|tool_call",      "<|message|>",    "<|content_invoke", "｜DSML｜",
                              "to=functions.", "<function_calls>", "invoke name=\"", "<tool_use>",       "<tool_name>"};
  if (found.calls.empty() && ContainsOneOf(reply, other_markup)) found.calls.push_back(BrokenCall("", reply));
  return found;
}

}  // namespace baton::audit
