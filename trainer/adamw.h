#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "model/ranks/collectives.h"
#include "model/safetensors.h"

namespace baton {

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;   // Spares vectors and scalars: norms, biases, gates.
  double max_grad_norm = 0;  // 0: no clipping.
  Collectives* ranks =
      nullptr;  // On the CPU. With them, the norm is that of all their gradients, and they step together.
};

// AdamW with clipping by the global norm, over LibTorch's fused kernel. It gives each parameter a gradient that lives
// as long as the parameter, so backward passes add in place, and one that a batch does not reach has the gradient zero.
class AdamW {
 public:
  // `parameters` are float32 leaves on one device. A rank may have none.
  AdamW(const std::vector<NamedTensor>& parameters, const AdamWOptions& options);

  // Applies the gradients and returns their norm before clipping. Internal, and nothing changes, if it is not finite.
  absl::StatusOr<double> Step(double learning_rate);

  void ZeroGradients();

  // Forgets the moments and the count of steps.
  void Reset();

  // All that must be saved. These are the live tensors: writing to them restores the optimiser.
  std::vector<NamedTensor> State() const;

 private:
  struct Slot {
    NamedTensor parameter;
    at::Tensor mean;
    at::Tensor mean_square;
  };

  double GradientNorm() const;

  AdamWOptions options_;
  std::vector<Slot> slots_;
  at::Tensor steps_;
};

}  // namespace baton
