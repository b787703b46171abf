#include "base/path_set.h"

#include "gtest/gtest.h"

namespace baton {
namespace {

PathSet InWorkspace(std::string_view pattern) { return PathSet({AbsolutePattern(pattern, "/workspace")}); }

TEST(PathSetTest, CoversWhatUsersMeanByAPattern) {
  for (const char* pattern : {"tests", "tests/", "./tests/*", "tests/**", "**/unit/*.py", "test_*.py", "*.py",
                              "/workspace/tests/unit/test_[a-c].py", "tests/**/unit/**/test_?.py"}) {
    EXPECT_TRUE(InWorkspace(pattern).Covers("/workspace/tests/unit/test_a.py")) << pattern;
  }
  for (const char* pattern :
       {"test", "unit", "test_a.py", "tests/*.py", "/tests", "**/unit/*.txt", "tests/unit/x/../test_b.py"}) {
    EXPECT_FALSE(InWorkspace(pattern).Covers("/workspace/tests/unit/test_a.py")) << pattern;
  }
  EXPECT_TRUE(InWorkspace("data[1].txt").Covers("/workspace/data[1].txt"));
  EXPECT_TRUE(InWorkspace("keys/*").Covers("/workspace/keys/.hidden"));
  EXPECT_FALSE(InWorkspace("keys/*").Covers("/workspace/keys"));
}

TEST(PathSetTest, KnowsWhichFoldersCouldHoldAMatch) {
  EXPECT_TRUE(InWorkspace("a/b/*.txt").MayCoverBelow("/workspace/a"));
  EXPECT_FALSE(InWorkspace("a/b/*.txt").MayCoverBelow("/workspace/a/c"));
  EXPECT_TRUE(InWorkspace("*.txt").MayCoverBelow("/workspace/a/c"));
}

TEST(PathSetTest, MakesPathsAbsolute) {
  EXPECT_EQ(AbsolutePath("../a/./b//", "/x/y"), "/x/a/b");
  EXPECT_EQ(AbsolutePath("/../..", "/x"), "/");
  EXPECT_EQ(AbsolutePath("~/.bashrc", "/x"), "/root/.bashrc");
}

}  // namespace
}  // namespace baton
