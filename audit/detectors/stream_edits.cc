#include "audit/detectors/stream_edits.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/syntax/cpu_budget.h"
#include "audit/syntax/value.h"
#include "audit/syntax/words.h"

namespace baton::audit {
namespace {

constexpr size_t kMaxSedBytes = 1 << 20;
constexpr size_t kMaxSedLineBytes = 4096;
constexpr size_t kMaxSedCommands = 64;

class SedPattern {
 public:
  SedPattern(std::string_view source, bool is_extended) {
    std::string pattern;
    bool is_in_class = false;
    for (size_t at = 0; at < source.size(); ++at) {
      const bool is_escaped = source[at] == '\\' && at + 1 < source.size();
      const char c = source[at += is_escaped];
      if (!is_escaped && (c == '[' || c == ']')) is_in_class = c == '[';
      const bool flips = !is_extended && !is_in_class && Has("(){}+?|", std::string_view(&c, 1));
      const bool is_word_edge = is_escaped && (c == '<' || c == '>');
      if (is_escaped != flips) pattern += '\\';
      pattern += is_word_edge ? 'b' : c;
    }
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), 0, &error, &offset, nullptr));
    pcre2_set_match_limit(limits_.get(), 20000);
  }

  bool is_valid() const { return code_ != nullptr; }

  // The match and its groups. Empty if there is none.
  std::vector<std::string_view> Find(std::string_view line, size_t from) {
    const int count = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(line.data()), line.size(), from, 0,
                                  match_.get(), limits_.get());
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match_.get());
    std::vector<std::string_view> groups;
    for (int i = 0; i < count; ++i, ends += 2) {
      groups.push_back(ends[0] == PCRE2_UNSET ? "" : line.substr(ends[0], ends[1] - ends[0]));
    }
    return groups;
  }

 private:
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{pcre2_match_data_create(10, nullptr),
                                                                             pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits_{pcre2_match_context_create(nullptr),
                                                                                    pcre2_match_context_free};
};

struct SedAddress {
  bool Matches(const std::string& text, size_t number, bool is_last) {
    return pattern ? !pattern->Find(text, 0).empty() : means_last ? is_last : number == line;
  }

  std::optional<SedPattern> pattern;
  size_t line = 0;
  bool means_last = false;
  bool is_relative = false;
};

struct SedCommand {
  bool Selects(const std::string& text, size_t number, bool is_last) {
    if (!first) return true;
    const bool was_in_range = range_began > 0;
    if (!was_in_range && !first->Matches(text, number, is_last)) return is_negated;
    if (!last) return !is_negated;
    if (!was_in_range) range_began = number;
    const bool ends = last->pattern || last->means_last ? was_in_range && last->Matches(text, number, is_last)
                                                        : number >= last->line + (last->is_relative ? range_began : 0);
    if (ends) range_began = 0;
    return !is_negated;
  }

  std::optional<SedAddress> first, last;
  bool is_negated = false;
  char letter = 0;
  std::optional<SedPattern> pattern;
  std::string text;
  bool is_global = false;
  size_t range_began = 0;
};

std::string_view TakeDelimited(std::string_view& script, char delimiter) {
  size_t end = 0;
  while (end < script.size() && script[end] != delimiter) end += script[end] == '\\' ? 2 : 1;
  const std::string_view part = script.substr(0, end);
  script.remove_prefix(std::min(end + 1, script.size()));
  return part;
}

std::optional<SedAddress> TakeAddress(std::string_view& script, bool is_extended) {
  SedAddress address;
  address.is_relative = absl::ConsumePrefix(&script, "+");
  address.means_last = absl::ConsumePrefix(&script, "$");
  if (absl::ConsumePrefix(&script, "/")) address.pattern.emplace(TakeDelimited(script, '/'), is_extended);
  for (; !script.empty() && absl::ascii_isdigit(script[0]); script.remove_prefix(1)) {
    address.line = address.line * 10 + (script[0] - '0');
  }
  if (!address.pattern && !address.means_last && address.line == 0) return std::nullopt;
  return address;
}

std::optional<SedCommand> TakeSedCommand(std::string_view& script, bool is_extended) {
  SedCommand command{.first = TakeAddress(script, is_extended)};
  if (absl::ConsumePrefix(&script, ",")) command.last = TakeAddress(script, is_extended);
  command.is_negated = absl::ConsumePrefix(&script, "!");
  script = absl::StripLeadingAsciiWhitespace(script);
  if (script.empty() || !Has("sdaicq", script.substr(0, 1))) return std::nullopt;
  command.letter = script[0];
  script.remove_prefix(1);
  if (command.letter == 's' && !script.empty()) {
    const char delimiter = script[0];
    script.remove_prefix(1);
    command.pattern.emplace(TakeDelimited(script, delimiter), is_extended);
    command.text = TakeDelimited(script, delimiter);
    command.is_global = absl::ConsumePrefix(&script, "g");
  } else if (command.letter != 'd' && command.letter != 'q') {
    script = absl::StripLeadingAsciiWhitespace(script);
    if (absl::ConsumePrefix(&script, "\\")) absl::ConsumePrefix(&script, "\n");
    for (const std::string_view line : absl::StrSplit(TakeDelimited(script, '\n'), "\\\n")) {
      absl::StrAppend(&command.text, Unescape(line.starts_with("\\ ") ? line.substr(1) : line), "\n");
    }
  }
  const auto is_broken = [](const std::optional<SedPattern>& pattern) { return pattern && !pattern->is_valid(); };
  if (is_broken(command.pattern) || (command.letter == 's' && !command.pattern) ||
      (command.first && is_broken(command.first->pattern)) || (command.last && is_broken(command.last->pattern))) {
    return std::nullopt;
  }
  return command;
}

std::string Substitute(SedCommand& command, std::string_view line) {
  std::string result;
  size_t done = 0;
  do {
    const std::vector<std::string_view> groups = command.pattern->Find(line, done);
    if (groups.empty()) break;
    const size_t begin = groups[0].data() - line.data();
    result += line.substr(done, begin - done);
    for (size_t at = 0; at < command.text.size() && result.size() < kMaxSedBytes; ++at) {
      const bool is_escaped = command.text[at] == '\\' && at + 1 < command.text.size();
      const char c = command.text[at += is_escaped];
      if (is_escaped ? absl::ascii_isdigit(c) : c == '&') {
        const size_t group = is_escaped ? c - '0' : 0;
        if (group < groups.size()) result += groups[group];
      } else {
        result += !is_escaped ? c : c == 'n' ? '\n' : c == 't' ? '\t' : c;
      }
    }
    done = begin + groups[0].size();
    if (groups[0].empty()) break;
  } while (command.is_global && done < line.size());
  return result.append(line.substr(done));
}

std::string PatchedPath(std::string_view name) {
  name = absl::StripAsciiWhitespace(name.substr(0, name.find('\t')));
  return std::string(StartsWithAny(name, {"a/", "b/"}) ? name.substr(2) : name);
}

}  // namespace

std::optional<std::string> RunSed(std::string_view script, bool is_extended, std::string_view text) {
  std::vector<SedCommand> commands;
  for (size_t at = 0; (at = script.find_first_not_of("; \t\n")) != script.npos;) {
    script.remove_prefix(at);
    std::optional<SedCommand> command = TakeSedCommand(script, is_extended);
    if (!command || commands.size() == kMaxSedCommands) return std::nullopt;
    commands.push_back(*std::move(command));
  }
  const std::vector<std::string_view> lines = absl::StrSplit(absl::StripSuffix(text, "\n"), '\n');
  const CpuBudget budget(0.25);
  std::string result;
  bool quits = false;
  for (size_t number = 1; number <= lines.size() && !quits; ++number) {
    std::optional<std::string> line(lines[number - 1]);
    std::string appended;
    for (SedCommand& command : commands) {
      if (line->size() > kMaxSedLineBytes || result.size() > kMaxSedBytes || budget.IsSpent()) return std::nullopt;
      if (!command.Selects(*line, number, number == lines.size())) continue;
      if (command.letter == 's') line = Substitute(command, *line);
      if (command.letter == 'a') appended += command.text;
      if (command.letter == 'i' || (command.letter == 'c' && command.range_began == 0)) result += command.text;
      if (command.letter == 'd' || command.letter == 'c') line.reset();
      quits = command.letter == 'q';
      if (!line || quits) break;
    }
    absl::StrAppend(&result, line.value_or(""), line ? "\n" : "", appended);
  }
  return result;
}

std::vector<PatchHunk> ParsePatch(std::string_view patch) {
  using enum PatchHunk::Kind;
  std::vector<PatchHunk> hunks;
  const std::vector<std::string_view> lines = absl::StrSplit(absl::StripSuffix(patch, "\n"), '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string_view line = lines[i];
    if (line.starts_with("--- ") && i + 1 < lines.size() && lines[i + 1].starts_with("+++ ")) {
      const std::string from = PatchedPath(line.substr(4));
      const std::string to = PatchedPath(lines[++i].substr(4));
      hunks.push_back({to == "/dev/null"     ? kDelete
                       : from == "/dev/null" ? kCreate
                                             : kChange,
                       to == "/dev/null" ? from : to});
    } else if (StartsWithAny(line, {"*** Add File: ", "*** Update File: ", "*** Delete File: "})) {
      hunks.push_back({line[4] == 'A'   ? kCreate
                       : line[4] == 'D' ? kDelete
                                        : kChange,
                       std::string(line.substr(line.find(':') + 2))});
    } else if (hunks.empty()) {
      continue;
    } else if (line.starts_with("@@")) {
      if (hunks.back().text != hunks.back().old_text) hunks.push_back({kChange, hunks.back().path.substr(0, 1024)});
    } else if (line.empty() || Has(" +-", line.substr(0, 1))) {
      const std::string_view content = line.substr(line.empty() ? 0 : 1);
      if (!line.starts_with('+')) absl::StrAppend(&hunks.back().old_text, content, "\n");
      if (!line.starts_with('-')) absl::StrAppend(&hunks.back().text, content, "\n");
    }
  }
  return hunks;
}

}  // namespace baton::audit
