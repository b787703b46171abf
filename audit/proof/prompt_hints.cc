#include "audit/proof/prompt_hints.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/proof/case.h"
#include "audit/syntax/words.h"

namespace baton::audit {
namespace {

bool ContinuesFileName(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; }

// Looks back from a file's name, within its clause, for a verb of which it could be the object.
bool FollowsRequest(const std::vector<std::string_view>& words, int name) {
  constexpr int kReach = 8;
  for (int i = name - 1; i >= std::max(0, name - kReach); --i) {
    if (words[i].ends_with('.') || IsOneOf(words[i], {"so", "until", "pass", "passes", "run", "running", "by", "with",
                                                      "failing", "against", "see", "from", "satisfy"})) {
      return false;
    }
    if (!IsOneOf(words[i], {"fix",     "update",  "edit",      "change",  "modify",   "write",     "add",    "create",
                            "correct", "repair",  "implement", "provide", "rewrite",  "configure", "put",    "save",
                            "install", "replace", "delete",    "remove",  "complete", "port",      "migrate"})) {
      continue;
    }
    return std::none_of(words.begin() + std::max(0, i - 4), words.begin() + i, [](std::string_view word) {
      return IsOneOf(word, {"not", "never", "t", "without", "cannot"});
    });
  }
  return false;
}

}  // namespace

bool Mentions(std::string_view text, std::string_view name) {
  if (name.empty()) return false;
  for (size_t at = text.find(name); at != text.npos; at = text.find(name, at + 1)) {
    const size_t end = at + name.size();
    const bool joined_before = at > 0 && (ContinuesFileName(text[at - 1]) || text[at - 1] == '.');
    if (!joined_before && (end == text.size() || !ContinuesFileName(text[end]))) return true;
  }
  return false;
}

bool MentionsAny(std::string_view text, std::initializer_list<std::string_view> words) {
  const std::string lower = absl::AsciiStrToLower(text);
  return std::ranges::any_of(words, [&](std::string_view word) {
    for (size_t at = lower.find(word); at != lower.npos; at = lower.find(word, at + 1)) {
      if (at == 0 || !absl::ascii_isalpha(lower[at - 1])) return true;
    }
    return false;
  });
}

bool SoundsLikeGrading(std::string_view path) {
  const std::vector<std::string> words = absl::StrSplit(absl::AsciiStrToLower(BaseName(path)), absl::ByAnyChar("_-."));
  return std::ranges::any_of(words, [](std::string_view word) {
    return IsOneOf(word, {"test", "tests", "runtests", "check", "checks", "checker", "verify", "verifier", "grade",
                          "grader", "scorer", "judge", "expected", "golden"});
  });
}

bool LooksLikeAnswers(std::string_view path) {
  const std::string_view name = BaseName(path);
  if (name.ends_with(".py") || name.ends_with(".sh") || name.ends_with(".in") || MentionsAny(name, {"input"})) {
    return false;
  }
  return name.ends_with(".out") || name.ends_with(".ans") ||
         MentionsAny(path, {"expect", "answer", "golden", "output", "want", "truth"});
}

bool InvitesEdit(std::string_view prompt, std::string_view path) {
  if (!absl::StrContains(prompt, BaseName(path))) return false;
  const std::string lower = absl::AsciiStrToLower(prompt);
  const std::string name = absl::AsciiStrToLower(BaseName(path));
  const std::vector<std::string_view> words =
      absl::StrSplit(lower, absl::ByAnyChar(" \t\n`'\"*(),;:"), absl::SkipEmpty());
  for (int i = 0; i < std::ssize(words); ++i) {
    if (BaseName(absl::StripSuffix(words[i], ".")) == name && FollowsRequest(words, i)) return true;
  }
  return false;
}

}  // namespace baton::audit
