// Sampling on a device, in plain data. The rules are those of inference/sampler.h.
#pragma once

#include <cstdint>

namespace baton {

struct TokenDraw {
  int32_t row;  // Of the logits.
  float temperature;
  float top_p;
  double unit;
};

struct DrawnToken {
  int32_t token;  // -1 if a logit is not finite.
  float logprob;
  int32_t top_p_size;
};

}  // namespace baton
