// The frequencies of rotary position embeddings.
#pragma once

#include <vector>

#include "model/config_reader.h"

namespace baton {

struct RopeConfig {
  enum class Scaling { kNone, kLinear, kLlama3, kYarn };

  double theta = 0;
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  double original_positions = 0;
  // Pairs that turn more than `fast_turns` times over the original positions are not scaled; those that turn fewer than
  // `slow_turns` times are scaled in full.
  double fast_turns = 0;
  double slow_turns = 0;
  bool truncate = true;  // YaRN's blend starts and ends at whole pairs.
  double amplitude = 1;  // Multiplies cos and sin.
};

// Reads `rope_theta` with `rope_scaling`, or the `rope_parameters` of transformers 5.
RopeConfig ReadRopeConfig(ConfigReader& config, int max_positions);

// Radians per position for each of the `channels` / 2 pairs.
std::vector<float> RopeFrequencies(const RopeConfig& rope, int channels);

}  // namespace baton
