#include "inference/block_tiers.h"

#include "base/files.h"
#include "base/testing.h"

namespace baton {
namespace {

BlockKey KeyOfDigit(char digit) {
  BlockKey key(32, digit);
  return key;
}

TEST(BlockTiers, EachDropsItsLeastRecentlyUsedBlock) {
  const ScratchFolder scratch;
  const std::string content(100, 'x');
  for (const bool disk : {false, true}) {
    BlockTiers tiers(disk ? 0 : 250, disk ? 250 : 0, scratch.path() / "new");
    for (const char digit : {'1', '2', '1', '3'}) tiers.Put(KeyOfDigit(digit), content);
    EXPECT_EQ(tiers.Get(KeyOfDigit('1')), content);
    EXPECT_EQ(tiers.Get(KeyOfDigit('2')), std::nullopt);
    EXPECT_EQ(tiers.Get(KeyOfDigit('3')), content);
    EXPECT_EQ(fs::exists(scratch.path() / "new"), disk);
  }
}

TEST(BlockTiers, ShareAFolderAndLeaveOtherFilesAlone) {
  const ScratchFolder scratch;
  ASSERT_OK(WriteFileAtomically(scratch.path() / "notes.kv", std::string(5000, 'n')));
  BlockTiers one(0, 1000, scratch.path()), other(0, 1000, scratch.path());
  one.Put(KeyOfDigit('a'), "from one");
  other.Put(KeyOfDigit('b'), "from the other");
  EXPECT_EQ(one.Get(KeyOfDigit('b')), "from the other");
  one.DropOwn();
  EXPECT_EQ(other.Get(KeyOfDigit('a')), std::nullopt);
  EXPECT_EQ(other.Get(KeyOfDigit('b')), "from the other");

  const BlockTiers smaller(0, 1, scratch.path());
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(scratch.path()), {}),
              ::testing::ElementsAre(scratch.path() / "notes.kv"));
}

TEST(BlockTiers, GoOnWithoutADiskThatCannotBeWritten) {
  const ScratchFolder scratch;
  ASSERT_OK(WriteFileAtomically(scratch.path() / "file", ""));
  BlockTiers tiers(1000, 1000, scratch.path() / "file");
  tiers.Put(KeyOfDigit('a'), "kept");
  EXPECT_EQ(tiers.Get(KeyOfDigit('a')), "kept");
  EXPECT_EQ(tiers.Get(KeyOfDigit('b')), std::nullopt);
}

}  // namespace
}  // namespace baton
