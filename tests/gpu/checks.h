// What tools/gpu_check runs on a device: "cuda", or "cpu" with the CUDA kernels emulated.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/status.h"

namespace baton {

// It passes if `value` is at most `limit`.
struct Figure {
  std::string name;
  double value;
  double limit;

  bool passes() const { return value <= limit; }
};

struct CheckContext {
  std::string device;
  std::filesystem::path golden;  // model/testdata/tiny-v41
  std::function<void(const Figure&)> report;
};

// Each kernel against its twin. It installs those that pass, for the checks below.
absl::Status CheckCudaKernels(const CheckContext& context);

// The golden log-probabilities in both precisions, and the golden continuation through the engine.
absl::Status CheckGoldenModel(const CheckContext& context);

// Supervised steps in both precisions against the same in float32 with the CPU's own kernels.
absl::Status CheckTrainingSteps(const CheckContext& context);

// The gap between the sampler's and the trainer's log-probabilities, for the golden model and the one in `dense`.
absl::Status CheckSamplerTrainerGap(const CheckContext& context, const std::filesystem::path& dense);

struct GrpoShape {
  int steps;
  int prompts;
  int group_size;
  int prompt_tokens;
  int new_tokens;
};

// Samples and trains in bfloat16 from random weights, and calls `report` with each step's seconds. The CPU uses its own
// kernels for this.
absl::Status TimeGrpoSteps(const std::string& device, const std::filesystem::path& folder, const GrpoShape& shape,
                           const std::function<void(double sampling, double all)>& report);

}  // namespace baton
