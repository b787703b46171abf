// A format for any model: labelled paragraphs, with a fenced bash block as the one tool call.
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/fences.h"
#include "model/text/tool_json.h"
#include "model/text/turn_format.h"

namespace baton {
namespace {

constexpr std::string_view kHowToCall =
    "To run a shell command, end your reply with one block like this, and you will be shown its output:\n"
    "```bash\nls\n```\n"
    "When the task is done, reply without such a block.\n\n";

std::string_view Label(Role role) {
  constexpr std::string_view kLabels[] = {"System:\n", "User:\n", "Assistant:\n", "Output:\n"};
  return kLabels[static_cast<size_t>(role)];
}

class PlainFormat final : public TurnFormat {
 public:
  using TurnFormat::TurnFormat;

 private:
  void WriteOpening(absl::Span<const Message>& messages, absl::Span<const Tool> tools, Transcript& out) const override {
    out.Markup(setup().bos_token);
    const Message* system = Take(Role::kSystem, messages);
    if (system != nullptr || !tools.empty()) out.Markup(Label(Role::kSystem));
    if (system != nullptr) out.Text(system->content).Markup("\n\n");
    if (!tools.empty()) out.Markup(kHowToCall);
  }

  void WriteInputs(absl::Span<const Message> messages, Transcript& out) const override {
    for (const Message& message : messages)
      out.Markup(Label(message.role)).Images(message).Text(message.content).Markup("\n\n");
    out.Markup(Label(Role::kAssistant));
  }

  void WriteReply(const Message& reply, Transcript& out) const override {
    out.Text(reply.content);
    std::string_view separator = reply.content.empty() ? "" : "\n";
    for (const ToolCall& call : reply.tool_calls) {
      const Json command = ArgumentsJson(call).value(kShellArgument, Json());
      out.Markup(std::exchange(separator, "\n"));
      out.Text(Fenced("bash", command.is_string() ? command.get<std::string>() : call.arguments_json));
    }
  }

  size_t EarliestCall(std::string_view text) const override { return FindEvenInPart(text, "```"); }

  // What follows the first block is dropped: a model that writes on is imagining the output.
  void ReadReply(std::string_view text, ParsedReply& reply) const override {
    reply.message.content = text;
    for (const FencedBlock& block : FindFencedBlocks(text)) {
      if (block.language != "bash" && block.language != "sh" && block.language != "shell") continue;
      reply.unparsed_call = !block.closed;
      if (!block.closed) return;
      reply.message.content = absl::StripSuffix(text.substr(0, block.begin), "\n");
      reply.message.tool_calls.push_back(
          {kShellTool, DumpJson({{kShellArgument, absl::StripSuffix(block.body, "\n")}})});
      return;
    }
  }

  std::string_view TurnSeparator() const override { return "\n\n"; }
};

}  // namespace

std::unique_ptr<ChatFormat> MakePlainFormat(ChatSetup setup) { return std::make_unique<PlainFormat>(std::move(setup)); }

}  // namespace baton
