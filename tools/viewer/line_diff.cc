#include "tools/viewer/line_diff.h"

#include <algorithm>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"

namespace baton::viewer {
namespace {

constexpr int kMostEdits = 2000;
constexpr size_t kContextLines = 3;

using Lines = std::span<const std::string_view>;

// Each keeps its newline, so that a last line without one differs.
std::vector<std::string_view> SplitLines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

// Myers's algorithm. The result has ' ', '-' or '+' for each line of the diff.
std::string EditScript(Lines before, Lines after) {
  const int old_size = static_cast<int>(before.size());
  const int new_size = static_cast<int>(after.size());
  // How far into `before` a path of so many edits gets on each diagonal, from -edits to edits in twos.
  std::vector<std::vector<int>> reach;
  const auto reached = [&](int edits, int diagonal) { return reach[edits][(diagonal + edits) / 2]; };
  const auto inserts = [&](int edits, int diagonal) {
    return diagonal == -edits ||
           (diagonal != edits && reached(edits - 1, diagonal - 1) < reached(edits - 1, diagonal + 1));
  };
  const auto start = [&](int edits, int diagonal) {
    if (edits == 0) return 0;
    return inserts(edits, diagonal) ? reached(edits - 1, diagonal + 1) : reached(edits - 1, diagonal - 1) + 1;
  };
  const auto trace_back = [&](int edits, int diagonal) {
    std::string script(reached(edits, diagonal) - start(edits, diagonal), ' ');
    while (edits > 0) {
      const bool inserted = inserts(edits--, diagonal);
      diagonal += inserted ? 1 : -1;
      script += inserted ? '+' : '-';
      script.append(reached(edits, diagonal) - start(edits, diagonal), ' ');
    }
    return std::string(script.rbegin(), script.rend());
  };
  for (int edits = 0; edits <= kMostEdits; ++edits) {
    reach.emplace_back();
    for (int diagonal = -edits; diagonal <= edits; diagonal += 2) {
      int x = start(edits, diagonal);
      while (x < old_size && x - diagonal < new_size && before[x] == after[x - diagonal]) ++x;
      reach.back().push_back(x);
      if (x == old_size && x - diagonal == new_size) return trace_back(edits, diagonal);
    }
  }
  return std::string(old_size, '-') + std::string(new_size, '+');
}

std::string Range(size_t first, size_t count) { return absl::StrCat(first + (count > 0 ? 1 : 0), ",", count); }

}  // namespace

std::string UnifiedDiff(std::string_view before, std::string_view after) {
  const std::vector<std::string_view> old_lines = SplitLines(before);
  const std::vector<std::string_view> new_lines = SplitLines(after);
  const size_t shared = std::min(old_lines.size(), new_lines.size());
  size_t head = 0;
  size_t tail = 0;
  while (head < shared && old_lines[head] == new_lines[head]) ++head;
  while (head + tail < shared && old_lines[old_lines.size() - 1 - tail] == new_lines[new_lines.size() - 1 - tail])
    ++tail;
  const auto middle = [&](Lines lines) { return lines.subspan(head, lines.size() - head - tail); };
  const std::string script =
      std::string(head, ' ') + EditScript(middle(old_lines), middle(new_lines)) + std::string(tail, ' ');

  std::string diff;
  size_t old_line = 0;
  size_t new_line = 0;
  for (size_t row = 0, change = 0; (change = script.find_first_not_of(' ', row)) != std::string::npos;) {
    const size_t skipped = change - std::min(change - row, kContextLines) - row;
    row += skipped;
    const size_t old_first = old_line += skipped;
    const size_t new_first = new_line += skipped;
    const size_t lull =
        std::min(script.find(std::string(2 * kContextLines + 1, ' '), change), script.find_last_not_of(' ') + 1);
    std::string hunk;
    for (; row < std::min(lull + kContextLines, script.size()); ++row) {
      const std::string_view line = script[row] == '+' ? new_lines[new_line] : old_lines[old_line];
      absl::StrAppend(&hunk, script.substr(row, 1), line,
                      line.ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
      old_line += script[row] == '+' ? 0 : 1;
      new_line += script[row] == '-' ? 0 : 1;
    }
    absl::StrAppend(&diff, "@@ -", Range(old_first, old_line - old_first), " +", Range(new_first, new_line - new_first),
                    " @@\n", hunk);
  }
  return diff;
}

}  // namespace baton::viewer
