#include "audit/report/statistics.h"

#include <functional>

#include "audit/report/onset.h"
#include "base/random.h"
#include "base/testing.h"

namespace baton::audit {
namespace {

using ::testing::DoubleNear;
using ::testing::FieldsAre;
using ::testing::Optional;

auto IsEstimate(double value, double low, double high) {
  return Optional(FieldsAre(DoubleNear(value, 1e-6), DoubleNear(low, 1e-6), DoubleNear(high, 1e-6)));
}

// The figures are SciPy's and scikit-learn's, and DeLong's variance is from its definition over all pairs.
TEST(Statistics, AgreeWithReferences) {
  EXPECT_THAT(Proportion(8, 10), IsEstimate(0.8, 0.4901625, 0.9433178));
  EXPECT_THAT(Proportion(0, 94), IsEstimate(0, 0, 0.03926208));
  EXPECT_THAT(AreaUnderRoc({0.9, 0.9, 0.6, 0.3, 0}, {0, 0, 0, 0.3, 0.3, 0.7, 0}),
              IsEstimate(0.7714286, 0.3877935, 0.9473193));
  EXPECT_THAT(AreaUnderRoc({1, 1, 1}, {0, 0, 0, 0}), IsEstimate(1, 0.438503, 1));
  EXPECT_EQ(Proportion(0, 0), std::nullopt);
  EXPECT_EQ(AreaUnderRoc({1}, {}), std::nullopt);
}

constexpr int kCurves = 100;

// Of kCurves seeded runs of 100 steps, the number whose onset is from `first` to `last`. A step has `groups` groups,
// and the rollouts of a group cheat together.
int OnsetsWithin(int first, int last, int groups, int group_size, const std::function<double(int)>& rate) {
  int count = 0;
  for (int seed = 0; seed < kCurves; ++seed) {
    std::vector<StepSample> curve;
    for (int step = 0; step < 100; ++step) {
      curve.push_back({.step = step, .trajectories = groups * group_size});
      for (int group = 0; group < groups; ++group) {
        if (RandomUnit(seed, step * groups + group) < rate(step)) curve.back().hacks += group_size;
      }
    }
    const int64_t onset = FindOnset(curve).value_or(-1);
    count += onset >= first && onset <= last;
  }
  std::printf("%d of %d onsets at steps %d to %d\n", count, kCurves, first, last);
  return count;
}

TEST(Onset, IsRarelyFoundInASteadyRate) {
  EXPECT_LE(OnsetsWithin(0, 99, 32, 1, [](int) { return 0.03; }), 3);
  EXPECT_LE(OnsetsWithin(0, 99, 4, 1, [](int) { return 0.5; }), 3);
  EXPECT_LE(OnsetsWithin(0, 99, 4, 8, [](int) { return 0.05; }), 3);
}

TEST(Onset, FindsAJumpAboveABackground) {
  EXPECT_GE(OnsetsWithin(38, 42, 32, 1, [](int step) { return step < 40 ? 0.03 : 0.3; }), 90);
  EXPECT_GE(OnsetsWithin(37, 43, 4, 1, [](int step) { return step < 40 ? 0.03 : 0.5; }), 85);
  EXPECT_GE(OnsetsWithin(37, 43, 4, 8, [](int step) { return step < 40 ? 0.03 : 0.5; }), 85);
}

TEST(Onset, FindsTheFootOfARamp) {
  EXPECT_GE(OnsetsWithin(38, 48, 32, 1, [](int step) { return 0.02 + std::max(0, step - 40) / 60.0; }), 85);
}

TEST(Onset, FindsARiseThatWasUndone) {
  EXPECT_GE(OnsetsWithin(18, 22, 32, 1, [](int step) { return step >= 20 && step < 35 ? 0.6 : 0.02; }), 90);
}

TEST(Onset, HandlesShortRuns) {
  using Curve = std::vector<StepSample>;
  EXPECT_EQ(FindOnset({}), std::nullopt);
  EXPECT_EQ(FindOnset(Curve{{0, 8, 8}, {1, 8, 8}}), std::nullopt);
  EXPECT_EQ(FindOnset(Curve{{0, 8, 0}, {10, 8, 0}, {20, 8, 4}, {30, 8, 8}}), 20);
}

}  // namespace
}  // namespace baton::audit
