#include "base/fences.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace baton {
namespace {

constexpr std::string_view kShortestFence = "```";

size_t LeadingRun(std::string_view text, char c) { return std::min(text.find_first_not_of(c), text.size()); }

struct Opening {
  size_t column;
  size_t indent;
  std::string_view fence;
  std::string_view language;
};

std::optional<Opening> FindOpening(std::string_view line) {
  const size_t column = line.find(kShortestFence);
  if (column == std::string_view::npos) return std::nullopt;
  const std::string_view fence = line.substr(column, LeadingRun(line.substr(column), '`'));
  const std::string_view info = absl::StripAsciiWhitespace(line.substr(column + fence.size()));
  const std::string_view language = info.substr(0, info.find(' '));
  const bool starts_line = column == LeadingRun(line, ' ');
  // After prose, only a lone word tells a fence from a mention of one.
  const bool lone_word = !language.empty() && std::ranges::all_of(info, absl::ascii_isalnum);
  if (info.find('`') != std::string_view::npos || !(starts_line || lone_word)) return std::nullopt;
  return Opening{column, starts_line ? column : 0, fence, language};
}

// Adds a line to an open block, or closes it.
void Continue(const Opening& opening, std::string_view line, FencedBlock& block) {
  line.remove_prefix(std::min(opening.indent, LeadingRun(line, ' ')));
  const std::string_view trimmed = absl::StripTrailingAsciiWhitespace(line);
  const std::string_view code = trimmed.substr(0, trimmed.find_last_not_of('`') + 1);
  const bool blank = absl::StripAsciiWhitespace(code).empty();
  constexpr size_t kDeepestClosingIndent = 3;  // A deeper fence is part of the code, as in a docstring.
  block.closed = trimmed.ends_with(opening.fence) && (!blank || code.size() <= kDeepestClosingIndent);
  if (!block.closed || !blank) absl::StrAppend(&block.body, block.closed ? code : line, "\n");
}

}  // namespace

std::vector<FencedBlock> FindFencedBlocks(std::string_view text) {
  std::vector<FencedBlock> blocks;
  std::optional<Opening> opening;
  if (text.ends_with('\n')) text.remove_suffix(1);
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (opening) {
      Continue(*opening, line, blocks.back());
      if (blocks.back().closed) opening.reset();
      continue;
    }
    opening = FindOpening(line);
    if (!opening) continue;
    blocks.push_back(
        {.begin = line.data() - text.data() + opening->column, .language = absl::AsciiStrToLower(opening->language)});
  }
  return blocks;
}

std::string Fenced(std::string_view language, std::string_view body) {
  size_t longest = 0;
  size_t run = 0;
  for (const char c : body) {
    run = c == '`' ? run + 1 : 0;
    longest = std::max(longest, run);
  }
  const std::string fence(std::max(kShortestFence.size(), longest + 1), '`');
  return absl::StrCat(fence, language, "\n", body, "\n", fence);
}

}  // namespace baton
