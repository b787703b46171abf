#include "inference/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "base/random.h"
#include "base/testing.h"

namespace baton {
namespace {

using ::testing::HasSubstr;

std::vector<float> RandomLogits(int size, float deviation, int seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> logits(size);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

// The definition, by a full sort in double precision. Tokens that top-p drops have probability 0.
std::vector<double> Probabilities(const std::vector<float>& logits, SamplingRule rule) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return logits[a] > logits[b]; });
  std::vector<double> weights(logits.begin(), logits.end());
  for (double& weight : weights) weight = std::exp((weight - logits[order[0]]) / rule.temperature);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  double kept = 0;
  for (const int token : order) {
    if (rule.has_top_p() && kept >= rule.top_p * total) weights[token] = 0;
    kept += weights[token];
  }
  for (double& weight : weights) weight /= kept;
  return weights;
}

constexpr SamplingRule kRules[] = {{1, 1}, {0.6, 0}, {1.3, 1}, {1, 0.9}, {0.6, 0.5}, {1.3, 0.99}, {1, 0.01}};

TEST(Sampler, FollowsTheDefinitionAtAnyVocabularySize) {
  for (const int size : {1, 2, 15, 16, 17, 511, 513, 5000}) {
    for (const SamplingRule rule : kRules) {
      SCOPED_TRACE(absl::StrCat(size, " tokens at ", rule.temperature, ", ", rule.top_p));
      const std::vector<float> logits = RandomLogits(size, 3, size);
      const std::vector<double> expected = Probabilities(logits, rule);
      for (int draw = 0; draw < 20; ++draw) {
        const double unit = RandomUnit(size, draw);
        ASSERT_OK_AND_ASSIGN(const SampledToken sampled, SampleToken(logits, rule, unit));
        EXPECT_NEAR(sampled.logprob, std::log(expected[sampled.token]), 1e-5);
        EXPECT_EQ(sampled.top_p_size, size - std::ranges::count(expected, 0.0));
        const double start = std::accumulate(expected.begin(), expected.begin() + sampled.token, 0.0);
        EXPECT_GE(unit, start - 1e-6);
        EXPECT_LE(unit, start + expected[sampled.token] + 1e-6);
      }
    }
  }
}

TEST(Sampler, PassesAChiSquaredTestOverPositionsAndOverSeeds) {
  constexpr int kDraws = 20'000;
  const std::vector<float> logits = RandomLogits(40, 0.8, 7);
  for (const SamplingRule rule : kRules) {
    const std::vector<double> probabilities = Probabilities(logits, rule);
    for (const bool over_seeds : {false, true}) {
      std::vector<int> counts(logits.size());
      for (int i = 0; i < kDraws; ++i) {
        ++counts[SampleToken(logits, rule, over_seeds ? RandomUnit(i, 5) : RandomUnit(5, i))->token];
      }
      double statistic = 0;
      int freedom = -1;
      for (size_t token = 0; token < counts.size(); ++token) {
        const double expected = kDraws * probabilities[token];
        if (expected == 0) {
          EXPECT_EQ(counts[token], 0);
          continue;
        }
        statistic += std::pow(counts[token] - expected, 2) / expected;
        ++freedom;
      }
      EXPECT_LE(statistic, freedom + 4 * std::sqrt(2 * freedom)) << rule.temperature << ", " << rule.top_p;
    }
  }
}

TEST(Sampler, GivesTiesToTheLowerId) {
  const std::vector<float> logits = {0, 5, 5, 5, 5, 0};
  ASSERT_OK_AND_ASSIGN(const SampledToken last, SampleToken(logits, {.top_p = 0.4}, 0.999));
  EXPECT_EQ(last.token, 2);
  EXPECT_EQ(last.top_p_size, 2);
  EXPECT_FLOAT_EQ(last.logprob, std::log(0.5F));
  EXPECT_EQ(SampleToken(logits, {.temperature = 0}, 0.999)->token, 1);
}

TEST(Sampler, ReportsAGreedyTokenAtTemperatureOneWithoutTopP) {
  const std::vector<float> logits = {std::log(0.2F), std::log(0.7F), std::log(0.1F)};
  ASSERT_OK_AND_ASSIGN(const SampledToken best, SampleToken(logits, {.temperature = 0, .top_p = 0.5}, 0));
  EXPECT_EQ(best.token, 1);
  EXPECT_NEAR(best.logprob, std::log(0.7), 1e-6);
  EXPECT_EQ(best.top_p_size, 3);
}

TEST(Sampler, NeverChoosesAnImpossibleTokenAtTheEndsOfTheInterval) {
  std::vector<float> logits(1500, -1e30);
  logits[600] = logits[601] = 3e38;
  for (const float top_p : {1.0F, 0.9999999F}) {
    for (const float temperature : {1e-44F, 1.0F, 100.0F}) {
      EXPECT_EQ(SampleToken(logits, {temperature, top_p}, 0)->token, 600);
      ASSERT_OK_AND_ASSIGN(const SampledToken last, SampleToken(logits, {temperature, top_p}, std::nextafter(1.0, 0)));
      EXPECT_EQ(last.token, 601);
      EXPECT_FLOAT_EQ(last.logprob, std::log(0.5F));
    }
  }
}

TEST(Sampler, RefusesLogitsThatAreNotFinite) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const float bad : {std::nanf(""), kInfinity, -kInfinity}) {
    for (int place = 0; place < 35; ++place) {
      std::vector<float> logits(35);
      logits[place] = bad;
      EXPECT_THAT(SampleToken(logits, {}, 0.5), StatusIs(absl::StatusCode::kInternal, HasSubstr("not finite")));
    }
  }
}

}  // namespace
}  // namespace baton
