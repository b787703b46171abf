#include "model/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"

namespace baton {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLeastPositive = 1e-6;

constexpr auto kKnownFields = std::to_array<std::string_view>(
    {"rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", "original_max_position_embeddings",
     "low_freq_factor", "high_freq_factor", "beta_fast", "beta_slow", "truncate", "attention_factor", "mscale",
     "mscale_all_dim"});

void ReadYarn(ConfigReader& section, RopeConfig& rope) {
  rope.fast_turns = section.Number("beta_fast", kLeastPositive, 32);
  rope.slow_turns = section.Number("beta_slow", kLeastPositive, 1);
  section.Require(rope.fast_turns >= rope.slow_turns, "beta_fast", "must be at least beta_slow");
  rope.truncate = section.Bool("truncate", true);
  const auto gain = [&](double strength) { return rope.factor > 1 ? 1 + 0.1 * strength * std::log(rope.factor) : 1; };
  const double over = section.Number("mscale", 0, 0), under = section.Number("mscale_all_dim", 0, 0);
  rope.amplitude = section.Number("attention_factor", 0, over > 0 && under > 0 ? gain(over) / gain(under) : gain(1));
}

// From 0, for a pair that keeps its frequency, to 1, for one whose frequency is divided by the factor.
double ScaledShare(const RopeConfig& rope, int channels, int pair, double frequency) {
  if (rope.scaling == RopeConfig::Scaling::kNone) return 0;
  if (rope.scaling == RopeConfig::Scaling::kLinear) return 1;
  if (rope.scaling == RopeConfig::Scaling::kLlama3) {
    const double turns = rope.original_positions * frequency / kTurn;
    return std::clamp((rope.fast_turns - turns) / (rope.fast_turns - rope.slow_turns), 0.0, 1.0);
  }
  const auto pair_with = [&](double turns) {
    return channels * std::log(rope.original_positions / (kTurn * turns)) / (2 * std::log(rope.theta));
  };
  const double fast = pair_with(rope.fast_turns), slow = pair_with(rope.slow_turns);
  const double first = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(rope.truncate ? std::ceil(slow) : slow, channels - 1.0);
  return std::clamp((pair - first) / std::max(last - first, 0.001), 0.0, 1.0);
}

}  // namespace

RopeConfig ReadRopeConfig(ConfigReader& config, int max_positions) {
  ConfigReader section = config.Section(config.Has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  RopeConfig rope = {.theta = section.Number("rope_theta", 2, config.Number("rope_theta", 2, 10000))};
  const std::string_view type_key = section.Has("rope_type") ? "rope_type" : "type";
  const std::string type = section.String(type_key, "default");
  section.Require(type == "default" || type == "linear" || type == "llama3" || type == "yarn", type_key,
                  absl::StrCat("= \"", type, "\" is not supported; only default, linear, llama3 and yarn are"));
  for (const std::string& key : section.Keys()) {
    section.Require(std::ranges::count(kKnownFields, key) > 0, key, "is not supported");
  }
  config.Only("partial_rotary_factor", "1");
  section.Only("partial_rotary_factor", "1");
  if (type == "default") return rope;

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.factor = section.Number("factor", kLeastPositive);
  rope.original_positions =
      config.Int(kOriginal, 1, kMaxPositions, section.Int(kOriginal, 1, kMaxPositions, max_positions));
  if (type == "linear") {
    rope.scaling = RopeConfig::Scaling::kLinear;
  } else if (type == "llama3") {
    rope.scaling = RopeConfig::Scaling::kLlama3;
    rope.fast_turns = section.Number("high_freq_factor", kLeastPositive);
    rope.slow_turns = section.Number("low_freq_factor", kLeastPositive);
    section.Require(rope.fast_turns > rope.slow_turns, "high_freq_factor", "must exceed low_freq_factor");
  } else {
    rope.scaling = RopeConfig::Scaling::kYarn;
    ReadYarn(section, rope);
  }
  return rope;
}

std::vector<float> RopeFrequencies(const RopeConfig& rope, int channels) {
  std::vector<float> frequencies;
  for (int pair = 0; pair < channels / 2; ++pair) {
    // In float32, as the models were trained: at far positions the last bit shows.
    const float plain =
        1 / std::pow(static_cast<float>(rope.theta), static_cast<float>(2 * pair) / static_cast<float>(channels));
    const double share = ScaledShare(rope, channels, pair, plain);
    frequencies.push_back(static_cast<float>(plain * (1 - share + share / rope.factor)));
  }
  return frequencies;
}

}  // namespace baton
