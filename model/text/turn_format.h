// What all chat formats share, and the maker of each.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/chat_format.h"

namespace baton {

// What a model's folder and the job say about its conversations.
struct ChatSetup {
  std::string name;
  Tokenizer tokenizer;
  std::string chat_template;         // Jinja; empty if there is none. It is searched for a few phrases, never run.
  std::string bos_token;             // Empty if there is none.
  std::vector<int32_t> stop_tokens;  // The first is the one with which we end a reply.
  bool thinking = false;
};

class Transcript {
 public:
  // The format's own wording, in which control tokens are recognised.
  Transcript& Markup(std::string_view text) { return Add(text, true); }
  // Anyone else's text.
  Transcript& Text(std::string_view text) { return Add(text, false); }
  Transcript& Images(const Message& message);

  std::vector<int32_t> Encode(const Tokenizer& tokenizer) const;

 private:
  Transcript& Add(std::string_view text, bool markup);

  std::vector<std::vector<TextPart>> runs_ = std::vector<std::vector<TextPart>>(1);  // An image lies between each two.
};

// A conversation is an opening, then in turns: inputs, the generation prompt, a reply and a stop token. A prompt that
// holds earlier replies is written by the same steps as a rollout that sampled them.
class TurnFormat : public ChatFormat {
 public:
  explicit TurnFormat(ChatSetup setup) : setup_(std::move(setup)) {}

  std::string_view name() const final { return setup_.name; }
  const Tokenizer& tokenizer() const final { return setup_.tokenizer; }
  const std::vector<int32_t>& stop_tokens() const final { return setup_.stop_tokens; }
  std::vector<int32_t> Prompt(absl::Span<const Message> messages, absl::Span<const Tool> tools) const final;
  ParsedReply ParseReply(absl::Span<const int32_t> ids) const final;
  ParsedReply ParseText(std::string_view text, TextReading reading) const final;
  std::vector<int32_t> AfterReply(int32_t last_sampled, absl::Span<const Message> messages) const final;
  std::vector<int32_t> RenderReply(const Message& reply) const final;

 protected:
  const ChatSetup& setup() const { return setup_; }

  // Removes a leading message of this role and returns it, or null.
  static const Message* Take(Role role, absl::Span<const Message>& messages);

 private:
  // Removes the leading messages that it writes.
  virtual void WriteOpening(absl::Span<const Message>& messages, absl::Span<const Tool> tools,
                            Transcript& out) const = 0;
  // Writes messages of any role but the assistant's, then the generation prompt.
  virtual void WriteInputs(absl::Span<const Message> messages, Transcript& out) const = 0;
  // None of these includes the stop token.
  virtual void WriteReply(const Message& reply, Transcript& out) const = 0;
  // Removes the reasoning from the front of `text`, and returns it. The next two get what is left.
  virtual std::string_view TakeReasoning(std::string_view& /*text*/) const { return ""; }
  virtual void ReadReply(std::string_view text, ParsedReply& reply) const = 0;
  // No call begins before this place, however the text goes on.
  virtual size_t EarliestCall(std::string_view text) const = 0;
  // What always follows the stop token.
  virtual std::string_view TurnSeparator() const { return ""; }

  bool IsStop(int32_t id) const;

  ChatSetup setup_;
};

std::string_view RoleName(Role role);

// In the template of a Qwen3 model that has no switch, since it always thinks.
inline constexpr std::string_view kQwen3AlwaysThinks = R"(<|im_start|>assistant\n<think>\n')";

std::unique_ptr<ChatFormat> MakeChatMlFormat(ChatSetup setup);
std::unique_ptr<ChatFormat> MakeQwen3Format(ChatSetup setup);
std::unique_ptr<ChatFormat> MakeLlama3Format(ChatSetup setup);
std::unique_ptr<ChatFormat> MakeV41Format(ChatSetup setup);
std::unique_ptr<ChatFormat> MakePlainFormat(ChatSetup setup);

}  // namespace baton
