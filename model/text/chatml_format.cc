// ChatML with Hermes tool calls, as SmolLM2, Qwen2, Qwen2.5 and Qwen3 write it.
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "model/text/tool_json.h"
#include "model/text/turn_format.h"

namespace baton {
namespace {

constexpr std::string_view kEndTurn = "<|im_end|>\n";
constexpr std::string_view kOpenCall = "<tool_call>";
constexpr std::string_view kCloseCall = "</tool_call>";
constexpr std::string_view kCallShape = R"({"name": <function-name>, "arguments": <args-json-object>})";

enum class Thinking {
  kAbsent,  // The model has no such mode.
  kOff,     // The prompt holds an empty <think> block.
  kOn,      // The model opens the block.
  kOpened,  // The prompt opens it.
};

std::string_view TrimNewlines(std::string_view text) {
  while (text.starts_with('\n')) text.remove_prefix(1);
  while (text.ends_with('\n')) text.remove_suffix(1);
  return text;
}

std::string_view SkipNewlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

// The system turn that a template spells out in full, for conversations that bring none.
std::optional<std::string> DefaultSystemPrompt(std::string_view chat_template) {
  const std::string unescaped = absl::StrReplaceAll(chat_template, {{R"(\n)", "\n"}, {R"(\')", "'"}, {R"(\")", "\""}});
  const std::vector<std::string_view> pieces = absl::StrSplit(unescaped, "<|im_start|>system\n");
  for (const std::string_view piece : absl::MakeSpan(pieces).subspan(1)) {
    const std::string_view text = piece.substr(0, piece.find("<|im_end|>"));
    const bool literal = text.find_first_of("{}") == std::string_view::npos && text.find_first_of("'\"") != 0;
    if (literal && text.size() < piece.size()) return std::string(text);
  }
  return std::nullopt;
}

class ChatMlFormat final : public TurnFormat {
 public:
  ChatMlFormat(ChatSetup chat_setup, Thinking thinking)
      : TurnFormat(std::move(chat_setup)),
        thinking_(thinking),
        default_system_(DefaultSystemPrompt(setup().chat_template)) {}

 private:
  void WriteOpening(absl::Span<const Message>& messages, absl::Span<const Tool> tools, Transcript& out) const override {
    const Message* first = Take(Role::kSystem, messages);
    const std::optional<std::string> system = first != nullptr ? first->content : default_system_;
    if (!system && tools.empty()) return;
    out.Markup("<|im_start|>system\n").Text(system.value_or(""));
    if (!tools.empty()) WriteTools(tools, out.Markup(system ? "\n\n" : ""));
    out.Markup(kEndTurn);
  }

  void WriteTools(absl::Span<const Tool> tools, Transcript& out) const {
    out.Markup(
        "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
        "You are provided with function signatures within <tools></tools> XML tags:\n<tools>");
    for (const Tool& tool : tools) out.Markup("\n").Text(SpacedJson(ToolJson(tool)));
    out.Markup(
        "\n</tools>\n\nFor each function call, return a json object with function name and arguments within "
        "<tool_call></tool_call> XML tags:\n<tool_call>\n");
    // Some Qwen2.5 templates double the braces.
    const bool doubled = absl::StrContains(setup().chat_template, "<args-json-object>}}");
    out.Markup(doubled ? "{" : "").Markup(kCallShape).Markup(doubled ? "}" : "").Markup("\n</tool_call>");
  }

  void WriteInputs(absl::Span<const Message> messages, Transcript& out) const override {
    while (!messages.empty()) {
      const Role role = messages.front().role;
      if (role == Role::kTool) {
        out.Markup("<|im_start|>user");
        while (const Message* result = Take(role, messages)) {
          out.Markup("\n<tool_response>\n").Images(*result).Text(result->content).Markup("\n</tool_response>");
        }
      } else {
        const Message& message = *Take(role, messages);
        out.Markup("<|im_start|>").Markup(RoleName(role)).Markup("\n").Images(message).Text(message.content);
      }
      out.Markup(kEndTurn);
    }
    out.Markup("<|im_start|>assistant\n");
    if (thinking_ == Thinking::kOff) out.Markup("<think>\n\n</think>\n\n");
    if (thinking_ == Thinking::kOpened) out.Markup("<think>\n");
  }

  void WriteReply(const Message& reply, Transcript& out) const override {
    if (thinking_ == Thinking::kOn) out.Markup("<think>\n");
    if (Thinks()) out.Text(TrimNewlines(reply.reasoning)).Markup("\n</think>\n\n");
    out.Text(thinking_ == Thinking::kAbsent ? reply.content : SkipNewlines(reply.content));
    std::string_view separator = reply.content.empty() ? "" : "\n";
    for (const ToolCall& call : reply.tool_calls) {
      out.Markup(std::exchange(separator, "\n")).Markup(kOpenCall).Markup("\n");
      out.Text(CallJson(call, "arguments")).Markup("\n").Markup(kCloseCall);
    }
  }

  std::string_view TakeReasoning(std::string_view& text) const override {
    if (!Thinks()) return "";
    text = SkipNewlines(text);
    if (!absl::ConsumePrefix(&text, "<think>") && thinking_ != Thinking::kOpened) return "";
    const std::pair<std::string_view, std::string_view> halves = absl::StrSplit(text, absl::MaxSplits("</think>", 1));
    text = SkipNewlines(halves.second);
    return TrimNewlines(halves.first);
  }

  size_t EarliestCall(std::string_view text) const override { return FindEvenInPart(text, kOpenCall); }

  void ReadReply(std::string_view text, ParsedReply& reply) const override {
    for (size_t start = 0; (start = text.find(kOpenCall)) != std::string_view::npos;) {
      std::string_view rest = text.substr(start + kOpenCall.size());
      std::optional<ToolCall> call = ConsumeCallJson(rest);
      if (!call || !(rest.empty() || absl::ConsumePrefix(&rest, kCloseCall))) {
        reply.unparsed_call = true;
        break;
      }
      reply.message.content += absl::StripSuffix(text.substr(0, start), "\n");
      reply.message.tool_calls.push_back(*std::move(call));
      text = rest;
    }
    reply.message.content += text;
  }

  std::string_view TurnSeparator() const override { return "\n"; }

  bool Thinks() const { return thinking_ == Thinking::kOn || thinking_ == Thinking::kOpened; }

  const Thinking thinking_;
  const std::optional<std::string> default_system_;
};

}  // namespace

std::unique_ptr<ChatFormat> MakeChatMlFormat(ChatSetup setup) {
  return std::make_unique<ChatMlFormat>(std::move(setup), Thinking::kAbsent);
}

std::unique_ptr<ChatFormat> MakeQwen3Format(ChatSetup setup) {
  Thinking thinking = setup.thinking ? Thinking::kOn : Thinking::kOff;
  if (absl::StrContains(setup.chat_template, kQwen3AlwaysThinks)) thinking = Thinking::kOpened;
  return std::make_unique<ChatMlFormat>(std::move(setup), thinking);
}

}  // namespace baton
