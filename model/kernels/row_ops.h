// Differentiable operations on each token's row. Float32 on the CPU has a fused kernel that saves little but its
// inputs; anything else goes to the twin of the same name in twins.h.
#pragma once

#include <ATen/core/Tensor.h>

#include "model/kernels/minifloat.h"

namespace baton {

// weight * x / sqrt(mean(x^2) + epsilon) along the last dimension. An undefined weight is 1.
at::Tensor RmsNorm(const at::Tensor& input, const at::Tensor& weight, float epsilon);

// silu(min(gate, limit)) * clamp(up, -limit, limit). The limit may be infinite.
at::Tensor SwiGlu(const at::Tensor& gate, const at::Tensor& up, float limit);

// A rotary position embedding of the last R channels of each head.
struct Rotation {
  at::Tensor cos;  // [T, R / 2], contiguous.
  at::Tensor sin;
  bool adjacent_pairs = false;  // Channel 2i turns with 2i + 1. Otherwise i turns with i + R / 2.
};

enum class Turn { kForward, kBack };

// `input` is [T, D] or [T, heads, D].
at::Tensor Rotate(const at::Tensor& input, const Rotation& rotation, Turn turn = Turn::kForward);

// Rounds along the last dimension to what `format` can hold. Gradients pass straight through.
at::Tensor RoundBlocks(const at::Tensor& input, const BlockFormat& format);

}  // namespace baton
