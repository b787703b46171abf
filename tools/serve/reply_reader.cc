#include "tools/serve/reply_reader.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/text.h"

namespace baton {
namespace {

using Reason = api::Ending::Reason;

// Where a character begins that lacks its last bytes, or the size of `bytes`.
size_t StartOfPartialCharacter(std::string_view bytes) {
  for (size_t have = 1; have <= std::min<size_t>(3, bytes.size()); ++have) {
    const size_t ones = std::countl_one(static_cast<uint8_t>(bytes[bytes.size() - have]));
    if (ones != 1) return ones > have ? bytes.size() - have : bytes.size();
  }
  return bytes.size();
}

std::string TakeRest(const std::string& text, size_t& taken) {
  return text.size() > taken ? text.substr(std::exchange(taken, text.size())) : "";
}

}  // namespace

void ReplyReader::Add(api::SampledToken token) {
  if (ending_) return;
  ++sampled_tokens_;
  const api::TokenChance& chosen = untaken_tokens_.emplace_back(std::move(token)).chosen;
  if (std::ranges::count(rules_->stop_tokens, chosen.id) > 0) return End(Reason::kEndOfTurn);
  const std::string bytes = partial_character_ + chosen.bytes;
  const size_t whole = StartOfPartialCharacter(bytes);
  partial_character_ = bytes.substr(whole);
  AppendText(std::string_view(bytes).substr(0, whole));
}

void ReplyReader::EndByLength() { End(Reason::kLength); }

void ReplyReader::End(Reason reason) {
  if (!ending_) AppendText(partial_character_);
  if (!ending_) ending_ = api::Ending{.reason = reason};
}

void ReplyReader::AppendText(std::string_view bytes) {
  const size_t searched = text_.size();
  text_ += ToValidUtf8(bytes);
  size_t end = text_.size();
  for (const std::string& sequence : rules_->stop_sequences) {
    const size_t found = text_.find(sequence, searched - std::min(searched, sequence.size()));
    if (found >= end) continue;
    end = found;
    ending_ = api::Ending{.reason = Reason::kStopSequence, .stop_sequence = sequence};
  }
  text_.resize(end);
}

Message ReplyReader::Parse() const {
  std::string_view text = text_;
  if (!ending_) {
    for (const std::string& sequence : rules_->stop_sequences) {
      const size_t tail = text_.size() - std::min(text_.size(), sequence.size());
      text = text.substr(0, tail + FindEvenInPart(std::string_view(text_).substr(tail), sequence));
    }
  }
  if (rules_->raw) return {.content = std::string(text)};
  return rules_->format->ParseText(text, {.calls = rules_->calls, .unfinished = !ending_}).message;
}

api::ReplyPart ReplyReader::TakePart() {
  Message message = Parse();
  api::ReplyPart part = {.reasoning = TakeRest(message.reasoning, taken_reasoning_),
                         .content = TakeRest(message.content, taken_content_),
                         .tokens = std::exchange(untaken_tokens_, {})};
  if (ending_ && !std::exchange(taken_calls_, true)) part.tool_calls = std::move(message.tool_calls);
  if (rules_->one_call && part.tool_calls.size() > 1) part.tool_calls.resize(1);
  return part;
}

}  // namespace baton
