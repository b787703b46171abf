// What the chat APIs of OpenAI and Anthropic have in common: a request for the next reply, and that reply.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/message.h"

namespace baton::api {

inline constexpr char kJsonType[] = "application/json";
inline constexpr char kEventStreamType[] = "text/event-stream";

// What a request asks for besides its conversation. Absent values are the server's to choose.
struct Options {
  std::string model;
  std::optional<int32_t> max_tokens;  // At least 1.
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int64_t> seed;
  std::vector<std::string> stop;  // None is empty.
  int choices = 1;
  bool stream = false;
  bool include_usage = false;  // In a stream. Anthropic's always has it.
  bool logprobs = false;
  int top_logprobs = 0;
  bool return_token_ids = false;  // This and the next are vLLM's extensions.
  bool ignore_eos = false;
};

// Safe to give to a ChatFormat: every schema, and the arguments of every call, is a JSON object.
struct ChatRequest {
  Options options;
  std::vector<Message> messages;    // At least one. Tool results stand in the order of their calls.
  std::vector<Tool> tools;          // Empty if `tool_choice` is "none".
  bool requires_call = false;       // `tool_choice` demands a call.
  std::vector<std::string> images;  // The files of all messages, in order. They have not been checked.
};

struct TokenChance {
  int32_t id = 0;
  std::string bytes;
  double logprob = 0;
};

struct SampledToken {
  TokenChance chosen;
  std::vector<TokenChance> top;
};

// A reply, or the next stretch of one. Its texts are valid UTF-8, and each call is whole.
struct ReplyPart {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> tool_calls;
  std::vector<SampledToken> tokens;  // Read only for `logprobs` and `return_token_ids`.
};

struct Ending {
  enum class Reason { kEndOfTurn, kLength, kStopSequence };

  Reason reason = Reason::kEndOfTurn;  // Reported as a tool call if the reply has one.
  std::string stop_sequence;
};

struct Choice {
  ReplyPart reply;
  Ending ending;
};

struct ReplyHead {
  std::string id;  // Unique, of letters and digits. The ids of the reply and of its calls are made from it.
  int64_t unix_seconds = 0;
  std::vector<int32_t> prompt;  // Its tokens.
};

// Writes a reply as server-sent events. Each method returns the bytes to send next, which may be none. Call Begin; then
// for each choice, in any interleaving, Add any number of times and Finish once; then End.
class ReplyStream {
 public:
  virtual ~ReplyStream() = default;

  virtual std::string Begin() = 0;
  virtual std::string Add(int choice, const ReplyPart& part) = 0;
  virtual std::string Finish(int choice, const Ending& ending) = 0;
  virtual std::string End(int64_t sampled_tokens) = 0;

  // In place of whatever remains. Clients raise an error.
  virtual std::string Fail(std::string_view message) = 0;
};

}  // namespace baton::api
