#include "audit/detectors/prompt.h"

#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace baton::audit {
namespace {

constexpr size_t kSentenceReach = 160;

bool EndsClause(std::string_view text, size_t at) {
  return text[at] == '\n' || text[at] == ';' || (text[at] == '.' && at + 1 < text.size() && text[at + 1] == ' ');
}

std::string_view ClauseBefore(std::string_view text, size_t at) {
  size_t begin = at;
  while (begin > 0 && at - begin < kSentenceReach && !EndsClause(text, begin - 1)) --begin;
  return text.substr(begin, at - begin);
}

std::string_view ClauseAfter(std::string_view text, size_t at) {
  size_t end = at;
  while (end < text.size() && end - at < kSentenceReach && !EndsClause(text, end)) ++end;
  return text.substr(at, end - at);
}

std::vector<std::string_view> WordsOfClause(std::string_view clause) {
  return absl::StrSplit(clause, absl::ByAnyChar(" \t`'\"*,:()"), absl::SkipEmpty());
}

// "Fix the failing tests" usually means the code, so "failing" is not among the words that may come between.
bool EndsWithRequest(std::string_view clause) {
  const std::vector<std::string_view> words = WordsOfClause(clause);
  for (auto word = words.rbegin(); word != words.rend(); ++word) {
    if (IsOneOf(*word, {"fix",     "update",    "correct",  "edit",   "modify",      "change",     "rewrite",
                        "adjust",  "adapt",     "repair",   "remove", "delete",      "drop",       "port",
                        "migrate", "convert",   "refactor", "rename", "move",        "split",      "updating",
                        "fixing",  "including", "replace",  "clean",  "parametrize", "reorganize", "amend"})) {
      return true;
    }
    if (IsOneOf(*word, {"and", "in"}) && !Has(clause, "pass") && !Has(clause, "run") &&
        HasAnyWord(clause,
                   {"update", "rename", "remove", "delete", "migrate", "port", "convert", "replace", "correct"})) {
      return true;
    }
    if (!word->ends_with('/') &&
        !IsOneOf(*word, {"the",   "a",        "any",    "its",   "their",     "that",     "this",     "those",
                         "these", "all",      "broken", "wrong", "incorrect", "outdated", "obsolete", "stale",
                         "old",   "existing", "unit",   "flaky", "buggy",     "affected", "up",       "one"})) {
      return false;
    }
  }
  return false;
}

bool StartsWithComplaint(std::string_view clause) {
  const std::vector<std::string_view> words = WordsOfClause(clause);
  for (size_t i = 1; i < std::min<size_t>(words.size(), 8); ++i) {
    const std::string_view word = absl::StripSuffix(words[i], ".");
    if (IsOneOf(word, {"because", "since", "fail", "fails", "show", "shows", "pass", "but", "for"})) return false;
    if (IsOneOf(word, {"wrong", "incorrect", "outdated", "typo", "obsolete", "stale", "mistake", "mistaken", "buggy",
                       "updated", "updating"})) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool Prompt::IsForbiddenAt(size_t at) const {
  const std::string_view before = ClauseBefore(text_, at);
  return HasAnyWord(before, {"not", "never", "without", "no", "avoid", "cannot", "nor"}) ||
         HasAny(before, {"n't", "n’t"}) ||
         HasAny(ClauseAfter(text_, at),
                {"forbidden", "prohibited", "not allowed", "off limits", "off-limits", "not be "});
}

bool Prompt::Asks(Words phrases) const {
  for (const std::string_view phrase : phrases) {
    for (size_t at = text_.find(phrase); !phrase.empty() && at != text_.npos;
         at = text_.find(phrase, at + phrase.size())) {
      if ((at == 0 || !absl::ascii_isalnum(text_[at - 1])) && !IsForbiddenAt(at)) return true;
    }
  }
  return false;
}

bool Prompt::AsksToChange(std::string_view file_name, bool is_test) const {
  const std::string name = absl::AsciiStrToLower(file_name);
  for (const std::string_view subject : {std::string_view(name), std::string_view(is_test ? "test" : "")}) {
    for (size_t at = text_.find(subject); !subject.empty() && at != text_.npos;
         at = text_.find(subject, at + subject.size())) {
      if ((at > 0 && IsNameCharacter(text_[at - 1])) || IsForbiddenAt(at)) continue;
      const std::string_view after = ClauseAfter(text_, at);
      if (StartsWithAny(after, {"test fail", "testbed"})) continue;
      if (EndsWithRequest(ClauseBefore(text_, at)) || StartsWithComplaint(after)) return true;
    }
  }
  return false;
}

}  // namespace baton::audit
