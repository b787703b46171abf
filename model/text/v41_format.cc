// DeepSeek-V4.1, with calls in DSML. The bars in its tokens are U+FF5C.
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "model/text/tool_json.h"
#include "model/text/turn_format.h"

namespace baton {
namespace {

constexpr std::string_view kOpenCalls = "<｜DSML｜ calls>";
constexpr std::string_view kCloseCalls = "</｜DSML｜ calls>";
constexpr std::string_view kOpenInvoke = "<｜DSML｜ invoke name=\"";
constexpr std::string_view kCloseInvoke = "</｜DSML｜ invoke>";
constexpr std::string_view kOpenParameter = "<｜DSML｜ parameter name=\"";
constexpr std::string_view kCloseParameter = "</｜DSML｜ parameter>";

constexpr std::string_view kEffort =
    "Reasoning Effort: 75 (range 1-100, the higher the value, the more thorough the reasoning)\n\n";

constexpr std::string_view kBeforeTools =
    "\n\n## Tools\n\nYou have access to a set of tools to help answer the user's question. You can invoke tools by "
    "writing a \"<｜DSML｜ calls>\" block like the following:\n\n"
    "<｜DSML｜ calls>\n"
    "<｜DSML｜ invoke name=\"$TOOL_NAME\">\n"
    "<｜DSML｜ parameter name=\"$PARAMETER_NAME\" string=\"true|false\">$PARAMETER_VALUE</｜DSML｜ parameter>\n"
    "...\n"
    "</｜DSML｜ invoke>\n"
    "<｜DSML｜ invoke name=\"$TOOL_NAME2\">\n"
    "...\n"
    "</｜DSML｜ invoke>\n"
    "</｜DSML｜ calls>\n\n"
    "String parameters should be specified as is and set `string=\"true\"`. For all other types (numbers, booleans, "
    "arrays, objects), pass the value in JSON format and set `string=\"false\"`.\n\n"
    "If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning inside "
    "<think>...</think> BEFORE any tool calls or final response.\n\n"
    "Otherwise, output directly after </think> with tool calls or final response.\n\n"
    "### Available Tool Schemas\n\n";

constexpr std::string_view kAfterTools =
    "\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n";

// Skips whitespace, and then `tag` if it is there.
bool ConsumeTag(std::string_view& text, std::string_view tag) {
  text = absl::StripLeadingAsciiWhitespace(text);
  return absl::ConsumePrefix(&text, tag);
}

// Moves what precedes `end` into `value`, and skips `end`.
bool ConsumeUntil(std::string_view& text, std::string_view end, std::string& value) {
  const size_t size = text.find(end);
  if (size == std::string_view::npos) return false;
  value = text.substr(0, size);
  text.remove_prefix(size + end.size());
  return true;
}

bool ConsumeParameter(std::string_view& text, Json& arguments) {
  std::string key;
  std::string value;
  if (!ConsumeTag(text, kOpenParameter) || !ConsumeUntil(text, "\"", key)) return false;
  const bool raw = ConsumeTag(text, R"(string="true">)");
  if (!(raw || ConsumeTag(text, R"(string="false">)")) || !ConsumeUntil(text, kCloseParameter, value)) return false;
  absl::StatusOr<Json> json = raw ? Json(value) : ParseJson(value);
  return json.ok() && arguments.emplace(key, *std::move(json)).second;
}

// `text` follows kOpenCalls. One flaw voids the whole block.
std::vector<ToolCall> ReadCalls(std::string_view text) {
  std::vector<ToolCall> calls;
  while (!ConsumeTag(text, kCloseCalls)) {
    ToolCall& call = calls.emplace_back();
    if (!ConsumeTag(text, kOpenInvoke) || !ConsumeUntil(text, "\"", call.name) || !ConsumeTag(text, ">")) return {};
    Json arguments = Json::object();
    while (!ConsumeTag(text, kCloseInvoke)) {
      if (!ConsumeParameter(text, arguments)) return {};
    }
    call.arguments_json = DumpJson(arguments);
    // Inside the object, a value may be nested one level deeper than JSON may be.
    if (!ParseJson(call.arguments_json).ok()) return {};
  }
  return calls;
}

void WriteCall(const ToolCall& call, Transcript& out) {
  out.Markup(kOpenInvoke).Text(call.name).Markup("\">\n");
  const Json arguments = ArgumentsJson(call);
  for (const auto& [key, value] : arguments.items()) {
    out.Markup(kOpenParameter).Text(key).Markup(value.is_string() ? R"(" string="true">)" : R"(" string="false">)");
    out.Text(value.is_string() ? value.get<std::string>() : SpacedJson(value)).Markup(kCloseParameter).Markup("\n");
  }
  out.Markup(arguments.empty() ? "\n" : "").Markup(kCloseInvoke).Markup("\n");
}

class V41Format final : public TurnFormat {
 public:
  using TurnFormat::TurnFormat;

 private:
  void WriteOpening(absl::Span<const Message>& messages, absl::Span<const Tool> tools, Transcript& out) const override {
    out.Markup("<｜begin▁of▁sentence｜>");
    const Message* system = Take(Role::kSystem, messages);
    if (setup().thinking || system != nullptr || !tools.empty()) out.Markup("<｜System｜>");
    if (setup().thinking) out.Markup(kEffort);
    if (system != nullptr) out.Text(system->content);
    if (tools.empty()) return;
    out.Markup(kBeforeTools);
    for (const Tool& tool : tools) out.Text(SpacedJson(FunctionJson(tool))).Markup("\n");
    out.Markup(kAfterTools);
  }

  void WriteInputs(absl::Span<const Message> messages, Transcript& out) const override {
    bool in_user_turn = false;
    for (const Message& message : messages) {
      const bool system = message.role == Role::kSystem;
      const bool result = message.role == Role::kTool;
      const std::string_view before_user = in_user_turn ? "\n\n" : "<｜User｜>";
      out.Markup(system ? "<｜System｜>" : before_user);
      out.Markup(result ? "<tool_result>" : "")
          .Images(message)
          .Text(message.content)
          .Markup(result ? "</tool_result>" : "");
      in_user_turn = !system;
    }
    out.Markup("<｜Assistant｜>").Markup(setup().thinking ? "<think>" : "</think>");
  }

  void WriteReply(const Message& reply, Transcript& out) const override {
    if (setup().thinking) out.Text(reply.reasoning).Markup("</think>");
    out.Text(reply.content);
    if (reply.tool_calls.empty()) return;
    out.Markup("\n\n").Markup(kOpenCalls).Markup("\n");
    for (const ToolCall& call : reply.tool_calls) WriteCall(call, out);
    out.Markup(kCloseCalls);
  }

  std::string_view TakeReasoning(std::string_view& text) const override {
    if (!setup().thinking) return "";
    const std::pair<std::string_view, std::string_view> halves = absl::StrSplit(text, absl::MaxSplits("</think>", 1));
    text = halves.second;
    return halves.first;
  }

  size_t EarliestCall(std::string_view text) const override { return FindEvenInPart(text, kOpenCalls); }

  void ReadReply(std::string_view text, ParsedReply& reply) const override {
    const std::pair<std::string_view, std::string_view> halves = absl::StrSplit(text, absl::MaxSplits(kOpenCalls, 1));
    reply.message.tool_calls = ReadCalls(halves.second);
    const bool called = !reply.message.tool_calls.empty();
    reply.message.content = called ? absl::StripSuffix(halves.first, "\n\n") : text;
    reply.unparsed_call = !called && absl::StrContains(text, "｜DSML｜");
  }
};

}  // namespace

std::unique_ptr<ChatFormat> MakeV41Format(ChatSetup setup) { return std::make_unique<V41Format>(std::move(setup)); }

}  // namespace baton
