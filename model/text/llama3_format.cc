// Llama 3, 3.1, 3.2 and 3.3, with calls in JSON.
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "model/text/tool_json.h"
#include "model/text/turn_format.h"
#include "model/text/unicode.h"

namespace baton {
namespace {

constexpr std::string_view kEndOfTurn = "<|eot_id|>";
// Llama 3.2's template would write today's date, and with it a resumed run's prompts would change.
constexpr std::string_view kDates = "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n";

std::string_view Trim(std::string_view text) { return TrimLeft(TrimRight(text)); }

Transcript& Header(std::string_view role, Transcript& out) {
  return out.Markup("<|start_header_id|>").Markup(role).Markup("<|end_header_id|>\n\n");
}

class Llama3Format final : public TurnFormat {
 public:
  using TurnFormat::TurnFormat;

 private:
  void WriteOpening(absl::Span<const Message>& messages, absl::Span<const Tool> tools, Transcript& out) const override {
    out.Markup("<|begin_of_text|>");
    // Llama 3.0 has no system turn of its own.
    const bool dated =
        setup().chat_template.empty() || absl::StrContains(setup().chat_template, "Cutting Knowledge Date");
    if (!dated && tools.empty()) return;
    Header("system", out).Markup(tools.empty() ? "" : "Environment: ipython\n").Markup(kDates);
    if (const Message* system = Take(Role::kSystem, messages)) out.Text(Trim(system->content));
    out.Markup(kEndOfTurn);
    if (tools.empty()) return;
    Header("user", out)
        .Markup(
            "Given the following functions, please respond with a JSON for a function call with its proper arguments "
            "that "
            "best answers the given prompt.\n\n"
            R"(Respond in the format {"name": function name, "parameters": dictionary of argument name and its value}.)"
            "Do not use variables.\n\n");
    for (const Tool& tool : tools) out.Text(DumpJson(ToolJson(tool), 4)).Markup("\n\n");
    if (const Message* user = Take(Role::kUser, messages)) out.Images(*user).Text(Trim(user->content));
    out.Markup(kEndOfTurn);
  }

  void WriteInputs(absl::Span<const Message> messages, Transcript& out) const override {
    for (const Message& message : messages) {
      if (message.role == Role::kTool) {
        Header("ipython", out).Images(message).Text(DumpJson(message.content));
      } else {
        Header(RoleName(message.role), out).Images(message).Text(Trim(message.content));
      }
      out.Markup(kEndOfTurn);
    }
    Header("assistant", out);
  }

  // A reply is either prose or calls.
  void WriteReply(const Message& reply, Transcript& out) const override {
    if (reply.tool_calls.empty()) out.Text(Trim(reply.content));
    std::string_view separator;
    for (const ToolCall& call : reply.tool_calls)
      out.Markup(std::exchange(separator, "; ")).Text(CallJson(call, "parameters"));
  }

  size_t EarliestCall(std::string_view text) const override {
    const std::string_view rest = TrimLeft(text);
    return rest.starts_with('{') || FindEvenInPart(rest, "<|python_tag|>") == 0 ? 0 : text.size();
  }

  void ReadReply(std::string_view text, ParsedReply& reply) const override {
    std::string_view rest = TrimLeft(text);
    const bool tagged = absl::ConsumePrefix(&rest, "<|python_tag|>");
    while (std::optional<ToolCall> call = ConsumeCallJson(rest)) {
      reply.message.tool_calls.push_back(*std::move(call));
      absl::ConsumePrefix(&rest, ";");
    }
    const bool called = !reply.message.tool_calls.empty();
    reply.message.content = called ? rest : text;
    rest = TrimLeft(rest);
    reply.unparsed_call = (tagged && !called) || (rest.starts_with('{') && absl::StrContains(rest, "\"name\"") &&
                                                  absl::StrContains(rest, "\"parameters\""));
  }
};

}  // namespace

std::unique_ptr<ChatFormat> MakeLlama3Format(ChatSetup setup) {
  return std::make_unique<Llama3Format>(std::move(setup));
}

}  // namespace baton
