#include "base/text.h"

#include "base/fences.h"
#include "base/random.h"
#include "base/testing.h"

namespace baton {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;

TEST(Utf8, ReplacesEachMaximalInvalidSequence) {
  EXPECT_EQ(ToValidUtf8("é\xF0\x9F\x98!"), "é\uFFFD!");
  EXPECT_EQ(ToValidUtf8("\xC0\x80"), "\uFFFD\uFFFD");            // Overlong.
  EXPECT_EQ(ToValidUtf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");  // A surrogate.
  EXPECT_EQ(ValidUtf8Prefix("aé\xE2\x82"), 3);
}

TEST(Utf8, AnyBytesBecomeValidAndHarmless) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    std::string bytes;
    for (uint64_t i = 0; i < seed % 20; ++i) bytes += static_cast<char>(RandomBits(seed, i));
    const std::string valid = ToValidUtf8(bytes);
    EXPECT_EQ(ValidUtf8Prefix(valid), valid.size());
    EXPECT_TRUE(valid.starts_with(bytes.substr(0, ValidUtf8Prefix(bytes))));
    EXPECT_EQ(EscapeForTerminal(bytes).find_first_of("\x1b\r\a\b"), std::string::npos);
  }
}

TEST(EscapeForTerminal, SpellsOutControlsAndKeepsText) {
  EXPECT_EQ(EscapeForTerminal("\x1b[2J\r\u009b\u2066\u2069é\t\n"), "\\x1b[2J\\x0d\\x9b\\u2066\\u2069é\t\n");
}

TEST(NearestWord, PicksTheSmallestDistance) {
  EXPECT_EQ(NearestWord("setps", {"seed", "steps", "group_size"}), "steps");
  EXPECT_EQ(NearestWord("x", {}), "");
}

TEST(Fences, FindsBlocks) {
  EXPECT_THAT(FindFencedBlocks("Hi\n```Python\na\n\nb\n```\n```\nc"),
              ElementsAre(FieldsAre(3, "python", "a\n\nb\n", true), FieldsAre(22, "", "c\n", false)));
  EXPECT_THAT(FindFencedBlocks("So: ```sh\nls```"), ElementsAre(FieldsAre(4, "sh", "ls\n", true)));
  EXPECT_THAT(FindFencedBlocks("  ```\n  a\n      ```\n  ```"), ElementsAre(FieldsAre(2, "", "a\n    ```\n", true)));
  EXPECT_THAT(FindFencedBlocks("Use ``` to open, or ```x``` inline.\n```x```"), IsEmpty());
}

TEST(Fences, AnyBodySurvivesFencing) {
  constexpr std::string_view kPieces[] = {"`", "```", "\n", " ", "a", "```sh\n"};
  for (uint64_t seed = 0; seed < 500; ++seed) {
    std::string body;
    for (uint64_t i = 0; i < seed % 10; ++i) body += kPieces[RandomBits(seed, i) % std::size(kPieces)];
    EXPECT_THAT(FindFencedBlocks(Fenced("sh", body)), ElementsAre(FieldsAre(0, "sh", body + "\n", true)));
  }
}

}  // namespace
}  // namespace baton
