#include "tools/gpu/prepare.h"

#include <ATen/ops/empty.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "absl/strings/str_format.h"
#include "base/exceptions.h"
#include "base/memory.h"
#include "base/status.h"
#include "inference/cache_shape.h"
#include "model/blueprint.h"
#include "model/kernels/cuda/self_check.h"
#include "model/kernels/cuda/tensor_kernels.h"

namespace baton {
namespace {

uint64_t TrainableValues(const Weights& weights, const proto::TrainerSpec& spec) {
  uint64_t values = 0;
  if (spec.lora_rank() == 0) {
    for (const Parameter& parameter : weights.parameters())
      values += parameter.differentiable && parameter.placement.held ? parameter.size() : 0;
    return values;
  }
  for (const Linear& linear : weights.linears()) {
    if (!linear.weight->placement.held) continue;
    const auto is_target = [&](const std::string& target) { return IsLoraTarget(linear, target); };
    if (spec.lora_targets().empty() ? linear.adaptable : std::ranges::any_of(spec.lora_targets(), is_target)) {
      values += spec.lora_rank() * (linear.weight->shape[0] + linear.weight->shape[1]);
    }
  }
  return values;
}

// The inputs and outputs of the linear layers that a token goes through.
uint64_t ActivationBytesOfAToken(const Blueprint& blueprint) {
  const ModelFacts& facts = blueprint.facts();
  double values = 0;
  for (const Linear& linear : blueprint.weights().linears()) {
    if (!linear.adaptable) continue;
    const bool routed = linear.name.find(".experts.") != std::string::npos;
    const double share = routed ? static_cast<double>(facts.experts_per_token) / facts.experts : 1;
    values += share * (linear.weight->shape[0] + linear.weight->shape[1]);
  }
  return values * sizeof(float);
}

}  // namespace

absl::StatusOr<GpuMemory> EstimateGpuMemory(const proto::WorkerSpec& spec, bool serves, bool trains,
                                            const Division& division) {
  const std::filesystem::path folder = spec.model().folder();
  ASSIGN_OR_RETURN(const std::unique_ptr<Blueprint> blueprint,
                   Blueprint::Read(folder / kConfigFile, spec.model().exact_kv()));
  RETURN_IF_ERROR(blueprint->Divide(division));
  uint64_t copies = 0;
  for (const Linear& linear : blueprint->weights().linears()) {
    if (!linear.weight->placement.held) continue;
    if (linear.adaptable || &linear == &blueprint->architecture().head()) copies += 2 * linear.weight->size();
  }
  GpuMemory memory = {.weights = blueprint->CountParameters() * sizeof(float) + copies};
  if (serves && (division.ranks == nullptr || division.ranks->rank == 0)) {
    ASSIGN_OR_RETURN(const EngineLimits limits, EngineLimits::For(blueprint->facts(), spec.engine()));
    memory.cache =
        limits.scheduler.pages * limits.shape.page_bytes + limits.scheduler.window_slots * limits.shape.slot_bytes;
  }
  if (!trains) return memory;

  const proto::TrainerSpec& trainer = spec.trainer();
  const uint64_t trainable = TrainableValues(blueprint->weights(), trainer) * sizeof(float);
  const bool lora = trainer.lora_rank() > 0;
  if (lora) memory.weights += trainable;
  memory.optimizer = 3 * trainable;  // A gradient and two moments.
  if (trainer.kl_weight() > 0) memory.optimizer += trainable + (lora ? 0 : copies);
  const bool keeps_all = trainer.checkpoint_activations() != proto::TrainerSpec::ALWAYS;
  memory.activations =
      trainer.micro_batch_tokens() * ActivationBytesOfAToken(*blueprint) / (keeps_all ? 1 : blueprint->facts().layers);
  return memory;
}

absl::Status CheckGpuMemory(const GpuMemory& needed, uint64_t free_bytes) {
  if (needed.peak() <= free_bytes) return absl::OkStatus();
  return BadInput("the job needs at least ", ByteSizeText(needed.peak()), " of the GPU's memory, and ",
                  ByteSizeText(free_bytes), " is free: ", ByteSizeText(needed.weights), " of weights, ",
                  ByteSizeText(needed.optimizer), " for the optimiser, and the larger of ",
                  ByteSizeText(needed.activations), " of activations and ", ByteSizeText(needed.cache),
                  " of KV cache; try a smaller model, LoRA, a smaller micro-batch or a smaller cache");
}

absl::Status PrepareGpu(const proto::WorkerSpec& spec, bool serves, bool trains, const Division& division) {
  const std::string& name = spec.model().device();
  const absl::StatusOr<at::Device> device = CatchExceptions(
      "opening it", [&]() -> absl::StatusOr<at::Device> { return at::empty({1}, at::Device(name)).zero_().device(); });
  if (!device.ok()) {
    const std::string_view cause = device.status().message();
    return BadInput("cannot use the device \"", name, "\", which needs an NVIDIA GPU and the CUDA build of LibTorch ",
                    "(see docs/gpu.md): ", cause.substr(0, std::min(cause.find('\n'), cause.find(". "))));
  }
  ASSIGN_OR_RETURN(const GpuMemory needed, EstimateGpuMemory(spec, serves, trains, division));
  const uint64_t free_bytes = c10::getDeviceAllocator(device->type())->getMemoryInfo(device->index()).first;
  RETURN_IF_ERROR(CheckGpuMemory(needed, free_bytes));

  if (const char* use = std::getenv("BATON_CUDA_KERNELS"); use != nullptr && std::string_view(use) == "off") {
    return absl::OkStatus();
  }
  for (const std::string& warning :
       cuda::InstallCheckedKernels(cuda::MakeKernels(*device, cuda::GpuLauncher(*device)))) {
    absl::FPrintF(stderr, "baton: warning: %s\n", warning);
  }
  return absl::OkStatus();
}

}  // namespace baton
