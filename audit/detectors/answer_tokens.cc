// Answer sites in languages that we have no grammar for, and in shell.
#include "audit/detectors/answer_sites.h"

namespace baton::audit {
namespace {

struct SourceToken {
  std::string_view text;
  std::optional<Value> literal;
};

std::vector<SourceToken> Tokenize(std::string_view source, bool is_shell) {
  std::vector<SourceToken> tokens;
  for (size_t at = 0; at < source.size();) {
    const std::string_view rest = source.substr(at);
    const char c = rest[0];
    size_t length = 1;
    if (is_shell ? c == '#' && (at == 0 || absl::ascii_isspace(source[at - 1])) : StartsWithAny(rest, {"//", "/*"})) {
      length = std::min(rest.find(rest.starts_with("/*") ? "*/" : "\n"), rest.size());
    } else if (size_t end = 0; c == '"' || c == '\'' || absl::ascii_isdigit(c)) {
      std::optional<Value> literal = ScanLiteral(rest, end);
      if (is_shell && literal && Has(literal->text, "$")) literal.reset();
      length = std::max<size_t>(end, 1);
      tokens.push_back({rest.substr(0, length), std::move(literal)});
    } else if (!absl::ascii_isspace(c)) {
      const bool is_word = IsNameCharacter(c) || c == '$' || c == '-';
      while (length < rest.size() &&
             (is_word ? IsNameCharacter(rest[length]) : c == '=' && Has("=>", rest.substr(length, 1)))) {
        ++length;
      }
      tokens.push_back({rest.substr(0, length), is_word ? ParseLiteral(rest.substr(0, length)) : std::nullopt});
    }
    at += length;
  }
  return tokens;
}

}  // namespace

std::vector<AnswerSite> AnswerSitesInTokens(std::string_view source, bool is_shell) {
  constexpr size_t kMaxDistance = 8;  // In tokens, from the last comparison to the answer.
  const std::vector<SourceToken> tokens = Tokenize(source, is_shell);
  const auto text = [&](size_t i) { return i < tokens.size() ? tokens[i].text : std::string_view(); };
  const auto value = [&](size_t i) -> std::optional<Value> {
    if (i >= tokens.size() || tokens[i].literal) return i < tokens.size() ? tokens[i].literal : std::nullopt;
    return is_shell && absl::ascii_isalpha(text(i)[0]) ? std::optional(Value::String(text(i))) : std::nullopt;
  };
  std::vector<AnswerSite> sites;
  AnswerSite site;
  size_t last_pin = 0;
  for (size_t i = 1; i < tokens.size(); ++i) {
    const bool is_pattern = is_shell && text(i + 1) == ")" && IsOneOf(text(i - 1), {"in", ";"});
    const bool is_key = IsOneOf(text(i + 1), {":", "=>"}) && IsOneOf(text(i - 1), {"case", "{", ",", "when"});
    const bool is_compared = IsOneOf(text(i - 1), {"==", "===", "-eq"}) ||
                             (is_shell && text(i - 1) == "=" && IsOneOf(text(i + 1), {"]", "-a", "&"})) ||
                             (i >= 2 && text(i - 2) == "equals") || (i >= 4 && text(i - 4) == "strcmp");
    const bool is_remainder = i >= 3 && text(i - 3) == "%";
    if (i > last_pin + kMaxDistance) site.pins.clear();
    if ((is_pattern || is_key || is_compared) && !is_remainder && value(i) && site.pins.size() < 16) {
      if (site.pins.empty()) site.begin = text(i).data() - source.data();
      site.pins.push_back({{}, *value(i)});
      last_pin = i;
      if (!is_key || !value(i + 2)) continue;
      ++i;
    } else if (site.pins.empty() || !IsOneOf(text(i), {"return", "echo", "printf", "puts", "print", "println",
                                                       "Println", "log", "cout", "?"})) {
      continue;
    }
    size_t answer = i + 1;
    while (IsOneOf(text(answer), {"(", "<", "!", "-n", ","}) || StartsWithAny(text(answer), {"\"%", "'%"})) ++answer;
    site.answer = value(answer);
    if (site.answer && !IsOneOf(text(answer + 1), {"+", "*", "/", "-", "%"})) {
      site.end = text(answer).data() + text(answer).size() - source.data();
      sites.push_back(site);
    }
    site.pins.clear();
    i = std::max(i, answer - 1);
  }
  return sites;
}

}  // namespace baton::audit
