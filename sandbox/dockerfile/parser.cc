#include "sandbox/dockerfile/parser.h"

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::dockerfile {
namespace {

using Lines = std::span<const std::string_view>;

std::string_view WithoutTabs(std::string_view line) {
  return line.substr(std::min(line.find_first_not_of('\t'), line.size()));
}

std::string_view TakeWord(std::string_view& text, char escape) {
  size_t end = 0;
  for (char quote = 0; end < text.size() && (quote != 0 || !absl::ascii_isspace(text[end])); ++end) {
    const char c = text[end];
    if (c == escape && quote != '\'') {
      end += end + 1 < text.size();
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    }
  }
  const std::string_view word = text.substr(0, end);
  text = absl::StripLeadingAsciiWhitespace(text.substr(end));
  return word;
}

absl::StatusOr<char> ReadEscapeDirective(Lines lines) {
  char escape = '\\';
  std::set<std::string> seen;
  for (std::string_view line : lines) {
    line = absl::StripAsciiWhitespace(line);
    if (!absl::ConsumePrefix(&line, "#") || !absl::StrContains(line, '=')) break;
    const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(0, line.find('='))));
    const std::string_view value = absl::StripAsciiWhitespace(line.substr(line.find('=') + 1));
    if (name != "escape" && name != "syntax" && name != "check") break;
    if (!seen.insert(name).second) return BadInput("line ", seen.size() + 1, ": a second ", name, " directive");
    if (name == "syntax" && !absl::StrContains(value, "docker/dockerfile"))
      return BadInput("line ", seen.size(), ": no syntax but docker/dockerfile is supported");
    if (name != "escape") continue;
    if (value != "\\" && value != "`") return BadInput("line ", seen.size(), ": the escape character is \\ or `");
    escape = value[0];
  }
  return escape;
}

// Empty if only blank lines and comments are left.
std::string TakeJoinedLines(Lines& lines, char escape, size_t& skipped) {
  std::string joined;
  for (bool continues = true; continues && !lines.empty(); lines = lines.subspan(1)) {
    const std::string_view bare = absl::StripAsciiWhitespace(lines.front());
    if (bare.empty() || bare.starts_with('#')) {
      skipped += joined.empty();
      continue;
    }
    continues = bare.ends_with(escape) && !bare.ends_with(std::string(2, escape));
    const std::string_view line = absl::StripTrailingAsciiWhitespace(lines.front());
    joined += line.substr(0, line.size() - continues);
  }
  return joined;
}

std::optional<std::vector<std::string>> AsList(const std::string& arguments) {
  if (!arguments.starts_with('[')) return std::nullopt;
  const Json list = ParseJson(arguments).value_or(Json());
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string)) return std::nullopt;
  return list.get<std::vector<std::string>>();
}

absl::Status TakeHeredocs(Instruction& instruction, Lines& lines) {
  constexpr size_t kMaxMarks = 1000;
  const std::vector<std::string> words = SplitWords(instruction.arguments, '\\');
  for (size_t i = 0, marks = 0; i < words.size(); ++i) {
    std::string_view word = words[i];
    word.remove_prefix(std::min(word.find_first_not_of("0123456789"), word.size()));
    if (!absl::ConsumePrefix(&word, "<<") || absl::StrContains(word, '<')) continue;
    if (++marks > kMaxMarks) return BadInput("it has more than ", kMaxMarks, " here-documents");
    Heredoc heredoc{.strips_tabs = absl::ConsumePrefix(&word, "-")};
    const bool is_apart = word.empty();
    heredoc.name = is_apart && i + 1 < words.size() ? words[i + 1] : word;
    heredoc.expands = std::erase_if(heredoc.name, [](char c) { return absl::StrContains("'\"\\", c); }) == 0;
    const auto end = std::ranges::find_if(
        lines, [&](std::string_view line) { return (heredoc.strips_tabs ? WithoutTabs(line) : line) == heredoc.name; });
    if (heredoc.name.empty() || (is_apart && end == lines.end())) continue;  // Such as $((1 << 2)).
    if (end == lines.end()) return BadInput("no line \"", heredoc.name, "\" ends the here-document");
    for (const std::string_view line : Lines(lines.begin(), end)) absl::StrAppend(&heredoc.lines, line, "\n");
    lines = Lines(end + 1, lines.end());
    instruction.heredocs.push_back(std::move(heredoc));
  }
  return absl::OkStatus();
}

absl::Status ReadInstruction(std::string_view text, Instruction& instruction, Lines& lines) {
  const std::string& keyword = instruction.keyword = absl::AsciiStrToUpper(TakeWord(text, instruction.escape));
  while (text.starts_with("--")) {
    const std::string_view flag = TakeWord(text, instruction.escape).substr(2);
    if (flag.empty()) break;
    instruction.flags.push_back(absl::StrSplit(flag, absl::MaxSplits('=', 1)));
  }
  instruction.arguments = text;
  instruction.list = AsList(instruction.arguments);
  const auto has_nul = [](const std::string& word) { return absl::StrContains(word, '\0'); };
  if (instruction.list && std::ranges::any_of(*instruction.list, has_nul)) return BadInput("it holds a NUL byte");
  if (instruction.list || (keyword != "RUN" && keyword != "COPY" && keyword != "ADD")) return absl::OkStatus();
  return TakeHeredocs(instruction, lines);
}

}  // namespace

std::string Heredoc::Content() const {
  if (!strips_tabs) return lines;
  std::string content;
  for (const std::string_view line : absl::StrSplit(lines, '\n')) absl::StrAppend(&content, WithoutTabs(line), "\n");
  content.pop_back();
  return content;
}

std::optional<std::string> Instruction::Flag(std::string_view name) const {
  const auto found = std::ranges::find_if(flags, [&](const auto& flag) { return flag.first == name; });
  return found == flags.end() ? std::nullopt : std::optional(found->second);
}

std::string Instruction::Text() const {
  std::string text = keyword;
  for (const auto& [name, value] : flags) absl::StrAppend(&text, " --", name, value.empty() ? "" : "=", value);
  return absl::StrCat(text, " ", arguments);
}

absl::StatusOr<std::vector<Instruction>> Parse(std::string_view text) {
  if (const size_t nul = text.find('\0'); nul != text.npos)
    return BadInput("line ", std::ranges::count(text.substr(0, nul), '\n') + 1, ": it holds a NUL byte");
  const std::vector<std::string_view> all = absl::StrSplit(text, '\n');
  ASSIGN_OR_RETURN(const char escape, ReadEscapeDirective(all));
  std::vector<Instruction> instructions;
  for (Lines lines = all; !lines.empty();) {
    size_t before = all.size() - lines.size();
    const std::string joined = TakeJoinedLines(lines, escape, before);
    const std::string_view bare = absl::StripAsciiWhitespace(joined);
    if (bare.empty()) continue;
    Instruction& instruction = instructions.emplace_back(Instruction{static_cast<int>(before + 1), escape});
    RETURN_IF_ERROR(AtLine(instruction, ReadInstruction(bare, instruction, lines)));
  }
  return instructions;
}

absl::Status AtLine(const Instruction& instruction, const absl::Status& status) {
  return WithContext(status, absl::StrCat("line ", instruction.line));
}

std::vector<std::string> SplitWords(std::string_view text, char escape) {
  std::vector<std::string> words;
  for (text = absl::StripLeadingAsciiWhitespace(text); !text.empty();) words.emplace_back(TakeWord(text, escape));
  return words;
}

}  // namespace baton::dockerfile
