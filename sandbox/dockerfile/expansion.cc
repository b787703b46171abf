#include "sandbox/dockerfile/expansion.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace baton::dockerfile {
namespace {

constexpr size_t kMaxExpandedBytes = 4 << 20;
constexpr size_t kMaxMatchedBytes = 4096;
constexpr int kMaxSubstitutionDepth = 50;

bool MatchesWhole(const std::string& pattern, const std::string& text) {
  return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

std::string Trim(const std::string& value, const std::string& pattern, bool from_start, bool longest) {
  for (size_t i = 0; i <= value.size(); ++i) {
    const size_t cut = longest ? value.size() - i : i;
    if (MatchesWhole(pattern, value.substr(from_start ? 0 : value.size() - cut, cut)))
      return value.substr(from_start ? cut : 0, value.size() - cut);
  }
  return value;
}

std::string Replace(std::string value, const std::string& pattern, const std::string& replacement, bool all) {
  std::string result;
  while (!value.empty() && result.size() <= kMaxExpandedBytes) {
    const bool starts_here = MatchesWhole(pattern + "*", value);
    const std::string rest = starts_here ? Trim(value, pattern, /*from_start=*/true, /*longest=*/true) : value;
    const bool matched = rest.size() < value.size();
    result += matched ? replacement : value.substr(0, 1);
    value = matched ? rest : value.substr(1);
    if (matched && !all) break;
  }
  return result + value;
}

class Expander {
 public:
  Expander(std::string_view text, const Variables& variables, char escape, bool is_heredoc)
      : rest_(text), variables_(variables), escape_(escape), is_heredoc_(is_heredoc) {}

  // Consumes the text up to one of `stops`, but not that.
  absl::StatusOr<std::string> Until(std::string_view stops, bool is_pattern = false) {
    std::string result;
    for (char quote = 0; !rest_.empty() || quote != 0;) {
      if (rest_.empty()) return BadInput("a ", std::string(1, quote), " is not closed");
      if (quote == 0 && absl::StrContains(stops, rest_.front())) return result;
      const char c = Take();
      if (!is_heredoc_ && (quote == 0 ? c == '"' || c == '\'' : c == quote)) {
        quote = quote == 0 ? c : '\0';
      } else if (c == '$' && quote != '\'') {
        ASSIGN_OR_RETURN(const std::string value, AfterDollar());
        if (result.append(value).size() > kMaxExpandedBytes) return BadInput("it expands to more than 4 MiB");
      } else if (c == escape_ && quote != '\'' && !rest_.empty()) {
        result += AfterEscape(quote, is_pattern);
      } else {
        result += c;
      }
    }
    if (!stops.empty()) return BadInput("a ${ is not closed");
    return result;
  }

 private:
  char Take() {
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  std::string AfterEscape(char quote, bool is_pattern) {
    const char c = Take();
    if (is_pattern) return {'\\', c};
    if (is_heredoc_ && c == '\n') return "";
    const bool is_special = c == '$' || c == escape_ || (c == '"' && !is_heredoc_);
    return is_special || (quote == 0 && !is_heredoc_) ? std::string{c} : std::string{escape_, c};
  }

  std::string TakeName() {
    const auto end = std::ranges::find_if_not(rest_, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
    std::string name(rest_.begin(), end);
    rest_.remove_prefix(name.size());
    return name;
  }

  absl::StatusOr<std::string> AfterDollar() {
    const bool has_braces = absl::ConsumePrefix(&rest_, "{");
    const std::string name = TakeName();
    if (name.empty() && !has_braces) return "$";
    if (name.empty()) return BadInput("a name must follow ${");
    if (!has_braces || absl::ConsumePrefix(&rest_, "}")) return variables_.contains(name) ? variables_.at(name) : "";
    if (++depth_ > kMaxSubstitutionDepth)
      return BadInput("${...} is nested more than ", kMaxSubstitutionDepth, " deep");
    const bool has_pattern = !rest_.empty() && absl::StrContains("#%/", rest_.front());
    ASSIGN_OR_RETURN(std::string value, has_pattern ? ApplyPattern(name) : ApplyDefault(name));
    --depth_;
    Take();
    return value;
  }

  absl::StatusOr<std::string> ApplyDefault(const std::string& name) {
    const bool empty_is_unset = absl::ConsumePrefix(&rest_, ":");
    if (rest_.empty()) return BadInput("a ${ is not closed");
    const char operation = Take();
    if (!absl::StrContains("-+?", operation)) return BadInput("${", name, "...} has a modifier that Docker lacks");
    ASSIGN_OR_RETURN(std::string word, Until("}"));
    const bool is_set = variables_.contains(name) && !(empty_is_unset && variables_.at(name).empty());
    if (operation == '+') return is_set ? word : "";
    if (is_set) return variables_.at(name);
    if (operation == '-') return word;
    return BadInput(name, ": ", word.empty() ? "it must be set" : word);
  }

  absl::StatusOr<std::string> ApplyPattern(const std::string& name) {
    const char operation = Take();
    const bool is_doubled = absl::ConsumePrefix(&rest_, {&operation, 1});
    ASSIGN_OR_RETURN(std::string pattern, Until(operation == '/' ? "/}" : "}", /*is_pattern=*/true));
    const std::string value = variables_.contains(name) ? variables_.at(name) : "";
    if (std::max(value.size(), pattern.size()) > kMaxMatchedBytes)
      return BadInput("patterns work on at most ", kMaxMatchedBytes, " bytes, and ", name, " or its pattern has more");
    if (operation != '/') return Trim(value, pattern, operation == '#', is_doubled);
    absl::ConsumePrefix(&rest_, "/");
    ASSIGN_OR_RETURN(const std::string replacement, Until("}"));
    return Replace(value, pattern, replacement, is_doubled);
  }

  std::string_view rest_;
  const Variables& variables_;
  const char escape_;
  const bool is_heredoc_;
  int depth_ = 0;
};

}  // namespace

absl::Status CheckSize(const Variables& variables) {
  constexpr size_t kMaxBytes = 100'000;
  size_t bytes = 0;
  for (const auto& [name, value] : variables) bytes += name.size() + value.size();
  return bytes <= kMaxBytes ? absl::OkStatus() : BadInput("the variables exceed ", kMaxBytes, " bytes");
}

absl::StatusOr<std::string> ExpandWord(std::string_view word, const Variables& variables, char escape) {
  return Expander(word, variables, escape, /*is_heredoc=*/false).Until("");
}

absl::StatusOr<std::string> ExpandHeredoc(std::string_view content, const Variables& variables) {
  return Expander(content, variables, '\\', /*is_heredoc=*/true).Until("");
}

}  // namespace baton::dockerfile
