// Quote removal and expansion.
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "audit/syntax/shell_walk.h"
#include "audit/syntax/value.h"

namespace baton::audit {
namespace {

constexpr int kMaxParameterDepth = 8;

// Just past the bracket that closes the one at `at`, or `end`.
size_t SkipBrackets(std::string_view script, size_t at, size_t end) {
  const char open = script[at];
  const char close = open == '(' ? ')' : '}';
  for (int depth = 0; at < end; ++at) {
    depth += (script[at] == open) - (script[at] == close);
    if (depth == 0) return at + 1;
  }
  return end;
}

void AppendUnresolved(std::string_view source, ShellWord& word) {
  word.text += source;
  word.is_literal = false;
}

}  // namespace

ShellWord ShellWalk::Expand(size_t begin, size_t end, bool is_document, const Context& context) {
  ShellWord word{.begin = offset_ + begin, .end = offset_ + end};
  bool is_quoted = is_document;
  for (size_t at = begin; at < end;) {
    const char c = script_[at];
    const char next = at + 1 < end ? script_[at + 1] : '\0';
    if (c == '\\' && next != '\0') {
      const bool escapes = !is_quoted || next == '$' || next == '`' || next == '\\' || (next == '"' && !is_document);
      if (next != '\n') word.text += script_.substr(at + escapes, 2 - escapes);
      at += 2;
    } else if (c == '"' && !is_document) {
      is_quoted = !is_quoted;
      ++at;
    } else if (!is_quoted && (c == '\'' || (c == '$' && next == '\''))) {
      const size_t first = at += c == '$' ? 2 : 1;
      while (at < end && script_[at] != '\'') at += c == '$' && script_[at] == '\\' ? 2 : 1;
      const std::string_view body = script_.substr(first, std::min(at++, end) - first);
      word.text += c == '$' ? Unescape(body) : std::string(body);
    } else if (c == '`' || (next == '(' && (c == '$' || (!is_quoted && (c == '<' || c == '>'))))) {
      at = AppendSubstitution(at, end, context, word);
    } else if (c == '$' && (IsNameCharacter(next) || Has("{@*#?$!", std::string_view(&next, 1)))) {
      at = AppendParameter(at, end, context, word);
    } else {
      word.text += script_[at++];
    }
  }
  Spend(end - begin);
  return word;
}

ShellWord ShellWalk::ExpandDocument(const HereDocument& document, const Context& context) {
  ShellWord body{std::string(script_.substr(document.begin, document.end - document.begin)), true,
                 offset_ + document.begin, offset_ + document.end};
  Spend(body.text.size());
  if (document.expands) body = Expand(document.begin, document.end, true, context);
  if (!document.strips_tabs) return body;
  std::string stripped;
  for (const char c : body.text) {
    if (c != '\t' || !(stripped.empty() || stripped.back() == '\n')) stripped += c;
  }
  body.text = std::move(stripped);
  return body;
}

size_t ShellWalk::AppendSubstitution(size_t at, size_t end, const Context& context, ShellWord& word) {
  const bool is_backquoted = script_[at] == '`';
  size_t after = 0;
  Printed printed;
  if (const auto parsed = substitutions_.find(at); parsed != substitutions_.end()) {
    after = std::max(parsed->second.end(), at + 1);
    printed = WalkBlock(parsed->second, context.Inner(false));
  } else {
    const size_t first = at + (is_backquoted ? 1 : 2);
    after = is_backquoted ? std::min(script_.substr(0, end).find('`', first), end - 1) + 1
                          : SkipBrackets(script_, at + 1, end);
    const bool is_arithmetic = script_.substr(at).starts_with("$((");
    if (after > first && !is_arithmetic) {
      printed = Run(shell_, script_.substr(first, after - 1 - first), arguments_, offset_ + first);
    }
  }
  if (printed && (is_backquoted || script_[at] == '$') && Spend(printed->size())) {
    word.text += printed->substr(0, printed->find_last_not_of('\n') + 1);
  } else {
    AppendUnresolved(script_.substr(at, after - at), word);
  }
  return after;
}

std::optional<ShellWord> ShellWalk::Parameter(std::string_view name) const {
  if (size_t position = 0; absl::SimpleAtoi(name, &position)) {
    if (position == 0 || position > arguments_.size()) return std::nullopt;
    return arguments_[position - 1];
  }
  const auto variable = shell_.variables_.find(name);
  if (variable == shell_.variables_.end()) return std::nullopt;
  return variable->second;
}

size_t ShellWalk::AppendParameter(size_t at, size_t end, const Context& context, ShellWord& word) {
  const bool is_braced = script_[at + 1] == '{';
  const size_t name_begin = at + 1 + is_braced;
  size_t name_end = std::min(name_begin + 1, end);
  if (name_begin < end && (absl::ascii_isalpha(script_[name_begin]) || script_[name_begin] == '_')) {
    while (name_end < end && IsNameCharacter(script_[name_end])) ++name_end;
  }
  const size_t after = is_braced ? SkipBrackets(script_, at + 1, end) : name_end;
  std::optional<ShellWord> value = Parameter(script_.substr(name_begin, name_end - name_begin));
  if (name_end + 1 < after && parameter_depth_ < kMaxParameterDepth) {
    ++parameter_depth_;
    const std::string operation = Expand(name_end, after - 1, false, context).text;
    --parameter_depth_;
    const std::string_view operand = std::string_view(operation).substr(operation.empty() ? 0 : 1);
    if (value && operation.starts_with('%') && value->text.ends_with(operand)) {
      value->text.resize(value->text.size() - operand.size());
    } else if (value && operation.starts_with('#') && value->text.starts_with(operand)) {
      value->text.erase(0, operand.size());
    } else if (!StartsWithAny(operation, {":-", ":=", ":?", "-"})) {
      value.reset();
    }
  }
  if (value && Spend(value->text.size())) {
    word.text += value->text;
    word.is_literal &= value->is_literal;
  } else {
    AppendUnresolved(script_.substr(at, after - at), word);
  }
  return after;
}

void ShellWalk::AppendWords(Node node, const Context& context, std::vector<ShellWord>& words) {
  const std::string_view source = node.text();
  if (!arguments_.empty() && IsOneOf(source, {"$@", "\"$@\"", "$*"})) {
    for (const ShellWord& argument : arguments_) {
      if (Spend(sizeof(ShellWord) + argument.text.size())) words.push_back(argument);
    }
    return;
  }
  ShellWord word = Expand(node.begin(), node.end(), false, context);
  const std::string_view text = word.text;
  const auto append = [&](std::string part) {
    if (Spend(sizeof(ShellWord) + part.size())) words.push_back({std::move(part), true, word.begin, word.end});
  };
  const size_t open = text.find('{');
  const size_t close = text.find('}', open);
  if (word.is_literal && StartsWithAny(source, {"$", "`"}) && !source.starts_with("$'") && !source.ends_with('"')) {
    for (const std::string_view part : absl::StrSplit(text, absl::ByAnyChar(" \t\n"), absl::SkipEmpty())) {
      append(std::string(part));
    }
  } else if (close != text.npos && text.size() < 1024 && Has(text.substr(open, close - open), ",") &&
             !HasAny(source, {"'", "\"", "$", "\\"})) {
    for (const std::string_view choice : absl::StrSplit(text.substr(open + 1, close - open - 1), ',')) {
      append(absl::StrCat(text.substr(0, open), choice, text.substr(close + 1)));
    }
  } else {
    words.push_back(std::move(word));
  }
}

}  // namespace baton::audit
