#include "base/random.h"

#include <array>

#include "base/testing.h"

namespace baton {
namespace {

TEST(Random, ValuesNeverChange) {
  EXPECT_EQ(Scramble(0), 0xe220a8397b1dcdaf);  // SplitMix64's first output from seed 0.
  EXPECT_EQ(RandomBits(0, 0), 0x379c1e9f8d23af2a);
  EXPECT_EQ(RandomBits(1, 2), 0x4035e1e648c01af8);
  EXPECT_EQ(RandomBits(2, 1), 0xc25213d0624de242);
  EXPECT_EQ(RandomUnit(1, 2), 0x1.00d7879923006p-2);
}

TEST(Random, UnitIsUniformOverSeedsAndCounters) {
  std::array<int, 10> counts{};
  for (uint64_t seed = 0; seed < 100; ++seed) {
    for (uint64_t counter = 0; counter < 1000; ++counter) ++counts.at(RandomUnit(seed, counter) * counts.size());
  }
  for (const int count : counts) EXPECT_NEAR(count, 10'000, 400);  // Four standard deviations.
}

}  // namespace
}  // namespace baton
