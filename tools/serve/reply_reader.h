// Turns one choice's sampled tokens into the parts of a reply.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/chat.h"
#include "model/text/chat_format.h"

namespace baton {

struct ReplyRules {
  const ChatFormat* format = nullptr;
  bool raw = false;    // All of the text is content.
  bool calls = false;  // Tools were offered.
  bool one_call = false;
  std::vector<int32_t> stop_tokens;
  std::vector<std::string> stop_sequences;
};

// However often TakePart is called, the parts add up to the same reply.
class ReplyReader {
 public:
  // `rules` must outlive the reader.
  explicit ReplyReader(const ReplyRules& rules) : rules_(&rules) {}

  // Neither has an effect once the reply has ended.
  void Add(api::SampledToken token);
  void EndByLength();

  // What is new since the last call. Until the reply ends, it holds back what may yet turn out to be part of a
  // character, a stop sequence or a call.
  api::ReplyPart TakePart();

  const std::optional<api::Ending>& ending() const { return ending_; }
  int64_t sampled_tokens() const { return sampled_tokens_; }

 private:
  void End(api::Ending::Reason reason);
  void AppendText(std::string_view bytes);
  Message Parse() const;

  const ReplyRules* rules_;
  std::string text_;               // Valid UTF-8.
  std::string partial_character_;  // What follows it.
  std::vector<api::SampledToken> untaken_tokens_;
  size_t taken_reasoning_ = 0;
  size_t taken_content_ = 0;
  bool taken_calls_ = false;
  int64_t sampled_tokens_ = 0;
  std::optional<api::Ending> ending_;
};

}  // namespace baton
