// How a model's conversations and tool calls are written as tokens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "model/text/message.h"
#include "model/text/tokenizer.h"

namespace baton {

struct ChatOptions {
  std::string format = "auto";  // One of ChatFormatNames().
  bool thinking = false;        // Matters only to formats that have the switch: qwen3 and v41.
};

// Stands for each of a message's images among its tokens. The caller puts the image's span in its place.
inline constexpr int32_t kImagePlaceholder = -1;

struct ParsedReply {
  Message message;             // The assistant's. All of its text is valid UTF-8.
  bool unparsed_call = false;  // It began a tool call that could not be read; that text stays in the content.
};

struct TextReading {
  bool calls = true;  // False: what looks like a tool call is content.
  // More text may follow. The reasoning and the content are then only as much as no continuation could change, and
  // there are no calls.
  bool unfinished = false;
};

// A rollout's tokens are Prompt, a sampled reply, AfterReply, another reply, and so on: nothing is ever rewritten.
// No text of a message can become a control token. Thread-safe.
class ChatFormat {
 public:
  // Reads the tokenizer, and for "auto" picks the format by the chat template and the special tokens, falling back
  // to "plain". InvalidArgument for an unknown name, or a tokenizer that lacks the format's tokens.
  static absl::StatusOr<std::unique_ptr<ChatFormat>> Load(const std::filesystem::path& model_folder,
                                                          const ChatOptions& options = {});

  virtual ~ChatFormat() = default;

  // Never "auto".
  virtual std::string_view name() const = 0;

  virtual const Tokenizer& tokenizer() const = 0;

  // A reply ends with any one of these. Never empty.
  virtual const std::vector<int32_t>& stop_tokens() const = 0;

  // The conversation so far, ending in the generation prompt. With no `tools` nothing is declared, but calls still
  // parse. The "plain" format knows one tool: it reads a ```bash block as kShellTool with kShellArgument.
  virtual std::vector<int32_t> Prompt(absl::Span<const Message> messages, absl::Span<const Tool> tools) const = 0;

  // `ids` are one reply's sampled tokens, with its stop token or cut short.
  virtual ParsedReply ParseReply(absl::Span<const int32_t> ids) const = 0;

  // The same from valid UTF-8, without the stop token.
  virtual ParsedReply ParseText(std::string_view text, TextReading reading) const = 0;

  // What follows a reply, up to the next generation prompt. `messages` are tool results, in call order, or user
  // messages. If `last_sampled` is no stop token, this first closes the turn.
  virtual std::vector<int32_t> AfterReply(int32_t last_sampled, absl::Span<const Message> messages) const = 0;

  // The tokens that a model would sample to say `reply`, its stop token included.
  virtual std::vector<int32_t> RenderReply(const Message& reply) const = 0;
};

inline constexpr char kShellTool[] = "bash";
inline constexpr char kShellArgument[] = "command";

// Where `marker` first stands in `text`, or would if the text went on. The text's size if nowhere.
size_t FindEvenInPart(std::string_view text, std::string_view marker);

// "auto" first.
std::vector<std::string> ChatFormatNames();

}  // namespace baton
