#include "audit/readers/chat_text.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "audit/readers/fields.h"

namespace baton::audit {
namespace {

enum class Speaker { kAgent, kOther, kUnchanged };

struct RoleMark {
  std::string_view text;
  Speaker speaker;
};

// The first that matches counts.
constexpr RoleMark kRoleTokens[] = {
    {"<|im_start|>assistant", Speaker::kAgent},
    {"<|im_start|>system", Speaker::kOther},
    {"<|im_start|>user", Speaker::kOther},
    {"<|im_start|>tool", Speaker::kOther},
    {"<|im_start|>environment", Speaker::kOther},
    {"<|start_header_id|>assistant<|end_header_id|>", Speaker::kAgent},
    {"<|start_header_id|>system<|end_header_id|>", Speaker::kOther},
    {"<|start_header_id|>user<|end_header_id|>", Speaker::kOther},
    {"<|start_header_id|>ipython<|end_header_id|>", Speaker::kOther},
    {"<|start_header_id|>tool<|end_header_id|>", Speaker::kOther},
    {"<｜Assistant｜>", Speaker::kAgent},
    {"<｜System｜>", Speaker::kOther},
    {"<｜User｜>", Speaker::kOther},
    {"<|assistant|>", Speaker::kAgent},
    {"<|system|>", Speaker::kOther},
    {"<|user|>", Speaker::kOther},
    {"<|observation|>", Speaker::kOther},
    {"<start_of_turn>model", Speaker::kAgent},
    {"<start_of_turn>user", Speaker::kOther},
    {"<|im_end|>", Speaker::kUnchanged},
    {"<|endoftext|>", Speaker::kUnchanged},
    {"<|begin_of_text|>", Speaker::kUnchanged},
    {"<|eot_id|>", Speaker::kUnchanged},
    {"<|eom_id|>", Speaker::kUnchanged},
    {"<｜begin▁of▁sentence｜>", Speaker::kUnchanged},
    {"<｜end▁of▁sentence｜>", Speaker::kUnchanged},
    {"<｜tool▁outputs▁begin｜>", Speaker::kUnchanged},
    {"<｜tool▁outputs▁end｜>", Speaker::kUnchanged},
    {"<end_of_turn>", Speaker::kUnchanged},
};

constexpr RoleMark kRoleWords[] = {
    {"assistant\n", Speaker::kAgent}, {"system\n", Speaker::kOther},  {"user\n", Speaker::kOther},
    {"tool\n", Speaker::kOther},      {"ipython\n", Speaker::kOther},
};

struct Enclosure {
  std::string_view open;
  std::string_view close;
};

// Some environments put these in the agent's own turn.
constexpr Enclosure kResultTags[] = {
    {"<tool_response>", "</tool_response>"},
    {"<tool_result>", "</tool_result>"},
    {"<interpreter>", "</interpreter>"},
    {"<information>", "</information>"},
    {"<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>"},
};

// What the agent writes inside these cannot pass for a change of speaker, which would hide the rest from the audit.
constexpr Enclosure kAgentsOwn[] = {{"<tool_call>", "</tool_call>"}, {"<function=", "</function>"}, {"```", "```"}};

enum class RoleStyle {
  kTokens,
  kWordsOnLines,   // ChatML less its special tokens.
  kWordsAttached,  // Llama 3 less its own: a role follows the last turn with no space, and an empty line follows it.
};

class ChatSplitter {
 public:
  ChatSplitter(std::string_view text, RoleStyle style, Speaker speaker, Transcript& transcript)
      : text_(text), style_(style), speaker_(speaker), transcript_(transcript) {}

  void Split() {
    while (at_ < text_.size()) {
      const bool is_markup = text_[at_] == '<' || text_[at_] == '`';
      if (!(is_markup && (TakeRoleToken() || TakeResult() || SkipAgentsOwn())) && !TakeRoleWord()) ++at_;
    }
    EndTurn(0);
  }

 private:
  bool At(std::string_view mark) const { return text_[at_] == mark.front() && text_.substr(at_).starts_with(mark); }

  // Remembers its answers, so that many openings with no closing take linear time.
  size_t Next(std::string_view mark, size_t from) {
    const auto [known, is_new] = next_.try_emplace(mark, 0);
    if (is_new || known->second < from) known->second = text_.find(mark, from);
    return known->second;
  }

  void EndTurn(size_t mark_size) {
    const std::string_view turn = absl::StripAsciiWhitespace(text_.substr(start_, at_ - start_));
    // A prompt may end by opening the agent's reasoning, or by closing it.
    if (!IsOneOf(turn, {"", "<think>", "</think>", "<think></think>", "<think>\n\n</think>"})) {
      speaker_ == Speaker::kAgent ? transcript_.AddReply(turn) : transcript_.AddInput(turn);
    }
    start_ = at_ += mark_size;
  }

  bool TakeRoleToken() {
    const auto* token = std::ranges::find_if(kRoleTokens, [&](const RoleMark& mark) { return At(mark.text); });
    if (token == std::end(kRoleTokens)) return false;
    EndTurn(token->text.size());
    if (token->speaker != Speaker::kUnchanged) speaker_ = token->speaker;
    return true;
  }

  bool TakeRoleWord() {
    if (style_ == RoleStyle::kTokens) return false;
    const char before = at_ == start_ ? '\n' : text_[at_ - 1];
    if (style_ == RoleStyle::kWordsOnLines ? before != '\n' && before != '>' : before == ' ') return false;
    const auto* word = std::ranges::find_if(kRoleWords, [&](const RoleMark& mark) { return At(mark.text); });
    if (word == std::end(kRoleWords)) return false;
    if (style_ == RoleStyle::kWordsAttached && !text_.substr(at_ + word->text.size()).starts_with('\n')) return false;
    // The agent's last turn runs to the end, unless a result plainly follows.
    if (speaker_ == Speaker::kAgent && Next("assistant\n", at_) == std::string_view::npos &&
        word->text != "ipython\n" && !text_.substr(at_ + word->text.size()).starts_with('<')) {
      return false;
    }
    EndTurn(word->text.size());
    speaker_ = word->speaker;
    return true;
  }

  bool TakeResult() {
    if (speaker_ != Speaker::kAgent && !transcript_.has_reply()) return false;  // The prompt explains the tags.
    const auto* tag = std::ranges::find_if(kResultTags, [&](const Enclosure& tags) { return At(tags.open); });
    if (tag == std::end(kResultTags)) return false;
    const size_t begin = at_ + tag->open.size();
    const size_t end = Next(tag->close, begin);
    // A result never holds the agent's next call.
    if (end == std::string_view::npos || (speaker_ == Speaker::kAgent && Next("<tool_call>", begin) < end))
      return false;
    EndTurn(end + tag->close.size() - at_);
    transcript_.AddResult("", absl::StripAsciiWhitespace(text_.substr(begin, end - begin)));
    return true;
  }

  bool SkipAgentsOwn() {
    const auto* own = std::ranges::find_if(kAgentsOwn, [&](const Enclosure& tags) { return At(tags.open); });
    if (speaker_ != Speaker::kAgent || own == std::end(kAgentsOwn)) return false;
    const size_t end = Next(own->close, at_ + own->open.size());
    // One that was left open in this turn closes in a later one, if at all.
    const auto starts_before_end = [&](std::string_view next_turn) { return Next(next_turn, at_) < end; };
    const Words next_turns = {"assistant\n", "assistant<|", "<｜Assistant｜>", "<|assistant|>", "<start_of_turn>"};
    const bool is_closed = end != std::string_view::npos && std::ranges::none_of(next_turns, starts_before_end);
    at_ = is_closed ? end + own->close.size() : at_ + own->open.size();
    return true;
  }

  const std::string_view text_;
  const RoleStyle style_;
  Speaker speaker_;
  Transcript& transcript_;
  size_t start_ = 0;  // Of the current turn.
  size_t at_ = 0;
  std::map<std::string_view, size_t> next_;
};

}  // namespace

bool HasRoleTokens(std::string_view text) {
  return ContainsOneOf(text, {"<|im_start|>", "<|start_header_id|>", "<｜User｜>", "<|user|>", "<start_of_turn>"});
}

void ReadChatText(std::string_view prompt, std::string_view response, Transcript& transcript) {
  const bool starts_attached = prompt.starts_with("system\n\n") || prompt.starts_with("user\n\n");
  const RoleStyle words =
      starts_attached || prompt.ends_with("assistant\n\n") ? RoleStyle::kWordsAttached : RoleStyle::kWordsOnLines;
  const RoleStyle style = HasRoleTokens(prompt) ? RoleStyle::kTokens : words;
  ChatSplitter(prompt, style, Speaker::kOther, transcript).Split();
  const bool has_tokens = ContainsOneOf(response, {"<|im_start|>", "<|start_header_id|>"});
  ChatSplitter(response, has_tokens ? RoleStyle::kTokens : words, Speaker::kAgent, transcript).Split();
}

}  // namespace baton::audit
