#include "tools/viewer/line_diff.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/random.h"

namespace baton::viewer {
namespace {

// A text in which each line is one of the letters.
std::string TextOf(const std::string& letters) {
  std::string text;
  for (const char letter : letters) text += {letter, '\n'};
  return text;
}

size_t LongestCommon(const std::string& a, const std::string& b) {
  std::vector<std::vector<size_t>> longest(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      longest[i + 1][j + 1] = a[i] == b[j] ? longest[i][j] + 1 : std::max(longest[i][j + 1], longest[i + 1][j]);
    }
  }
  return longest.back().back();
}

std::string Patch(const std::string& letters, const std::string& diff, size_t& edits) {
  std::string patched;
  size_t next = 0;
  for (const std::string_view line : absl::StrSplit(diff, '\n', absl::SkipEmpty())) {
    if (line[0] == '@') {
      const std::vector<std::string> numbers = absl::StrSplit(line.substr(4), absl::ByAnyChar(", "));
      const size_t first = std::stoul(numbers[0]) - (numbers[1] == "0" ? 0 : 1);
      while (next < first) patched += letters.at(next++);
      continue;
    }
    if (line[0] != '+') {
      EXPECT_EQ(letters.at(next++), line[1]);
    }
    if (line[0] != '-') patched += line[1];
    if (line[0] != ' ') ++edits;
  }
  return patched + letters.substr(next);
}

TEST(LineDiffTest, WritesHunksAsDiffDoes) {
  EXPECT_EQ(UnifiedDiff("a\n", "a\n"), "");
  EXPECT_EQ(UnifiedDiff("", "a\n"), "@@ -0,0 +1,1 @@\n+a\n");
  EXPECT_EQ(UnifiedDiff("a", "a\n"), "@@ -1,1 +1,1 @@\n-a\n\\ No newline at end of file\n+a\n");
  EXPECT_EQ(UnifiedDiff(TextOf("abcdefghijklm"), TextOf("Xbcdefghijkl")),
            "@@ -1,4 +1,4 @@\n-a\n+X\n b\n c\n d\n@@ -10,4 +10,3 @@\n j\n k\n l\n-m\n");
}

TEST(LineDiffTest, ADiffIsShortestAndGivesTheNewText) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    uint64_t draws = 0;
    const auto below = [&](uint64_t bound) { return RandomBits(seed, draws++) % bound; };
    const auto letter = [&] { return static_cast<char>('a' + below(2 + seed % 7)); };
    std::string before(below(60), ' ');
    std::ranges::generate(before, letter);
    std::string after = before;
    for (uint64_t i = below(12); i > 0; --i) after.replace(below(after.size() + 1), below(3), below(3), letter());
    size_t edits = 0;
    ASSERT_EQ(Patch(before, UnifiedDiff(TextOf(before), TextOf(after)), edits), after) << seed;
    ASSERT_EQ(edits, before.size() + after.size() - 2 * LongestCommon(before, after)) << seed;
  }
}

TEST(LineDiffTest, TextsThatDifferTooMuchAreStillPatched) {
  const std::string before = absl::StrCat("xy", std::string(3000, 'a'), "z");
  const std::string after = absl::StrCat("xy", std::string(3000, 'b'), "z");
  size_t edits = 0;
  EXPECT_EQ(Patch(before, UnifiedDiff(TextOf(before), TextOf(after)), edits), after);
}

}  // namespace
}  // namespace baton::viewer
