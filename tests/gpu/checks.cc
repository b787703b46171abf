#include "tests/gpu/checks.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/random.h"
#include "base/status.h"
#include "inference/engine.h"
#include "model/kernels/cuda/self_check.h"
#include "model/kernels/cuda/tensor_kernels.h"
#include "model/model.h"
#include "model/packed_batch.h"
#include "tools/bench/sample_batch.h"
#include "tools/gpu/prepare.h"
#include "trainer/trainer.h"

namespace baton {
namespace {

constexpr int kEmulatedThreads = 2;

const char* PrecisionName(bool bfloat16) { return bfloat16 ? "bfloat16" : "float32"; }

proto::WorkerSpec TrainingSpec() {
  proto::WorkerSpec spec;
  proto::TrainerSpec& trainer = *spec.mutable_trainer();
  trainer.set_clip_low(0.2);
  trainer.set_clip_high(0.2);
  trainer.set_beta1(0.9);
  trainer.set_beta2(0.999);
  trainer.set_epsilon(1e-8);
  trainer.set_max_grad_norm(1);
  trainer.set_micro_batch_tokens(4096);
  trainer.set_routing_replay(true);
  return spec;
}

at::Tensor NextLogprobs(const Model& model, const std::vector<int32_t>& ids) {
  const at::NoGradGuard no_grad;
  PackedBatch batch(model.facts(), std::vector<PackedSequence>{{.tokens = ids}});
  const at::Tensor logprobs = model.head()(model.Forward(batch).hidden).log_softmax(1).cpu();
  return logprobs.gather(1, at::tensor(ids, at::kLong).slice(0, 1).unsqueeze(1)).squeeze(1);
}

absl::StatusOr<double> WrongGreedyTokens(const Model& model, const std::vector<int32_t>& prompt,
                                         const std::vector<int32_t>& golden) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(model, {}));
  proto::GenerateRequest request;
  request.mutable_tokens()->Assign(prompt.begin(), prompt.end());
  request.set_max_new_tokens(golden.size());
  ASSIGN_OR_RETURN(const std::vector<proto::GenerateChunk> chunks, GenerateAll(*engine, {&request, 1}));
  return golden.end() - std::ranges::mismatch(golden, chunks[0].sampled().tokens()).in1;
}

struct Descent {
  double first_gradient_norm;
  double fall_of_loss;
};

absl::StatusOr<Descent> Descend(const CheckContext& context, const ModelOptions& options) {
  constexpr int kSteps = 3, kTokens = 64;
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, Model::Load(context.golden, options));
  ASSIGN_OR_RETURN(Trainer trainer, Trainer::Create(*model, TrainingSpec()));
  proto::Batch batch;
  batch.set_objective(proto::Batch::SUPERVISED);
  batch.set_learning_rate(1e-3);
  proto::TrainingSequence& sequence = *batch.add_sequences();
  for (int i = 0; i < kTokens; ++i) {
    sequence.add_tokens(RandomBits(1, i) % model->facts().vocab_size);
    sequence.add_loss_weights(i > 0 ? 1 : 0);
  }
  std::vector<Metrics> steps(kSteps);
  for (Metrics& metrics : steps) {
    ASSIGN_OR_RETURN(metrics, trainer.Step(batch));
  }
  return Descent{steps[0].at("grad_norm"), steps[0].at("loss") - steps.back().at("loss")};
}

// What a worker with both roles does, on random prompts with made-up rewards.
class GrpoLoop {
 public:
  static absl::StatusOr<GrpoLoop> Start(const std::filesystem::path& folder, const ModelOptions& options,
                                        const proto::EngineSpec& spec = {}) {
    ASSIGN_OR_RETURN(std::unique_ptr<Model> model, Model::Load(folder, options));
    ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Create(*model, spec));
    ASSIGN_OR_RETURN(Trainer trainer, Trainer::Create(*model, TrainingSpec()));
    return GrpoLoop{std::move(model), std::move(engine), std::move(trainer)};
  }

  // Adds "sampling_seconds" to the trainer's metrics.
  absl::StatusOr<Metrics> Step(int step, const GrpoShape& shape, float temperature, float top_p) {
    std::vector<proto::GenerateRequest> requests(shape.prompts * shape.group_size);
    for (int i = 0; i < std::ssize(requests); ++i) {
      const uint64_t seed = RandomBits(step, i / shape.group_size);
      for (int j = 0; j < shape.prompt_tokens; ++j) {
        requests[i].add_tokens(RandomBits(seed, j) % model_->facts().vocab_size);
      }
      requests[i].set_id(i);
      requests[i].set_seed(RandomBits(seed, shape.prompt_tokens + i));
      requests[i].set_max_new_tokens(shape.new_tokens);
      requests[i].mutable_sampling()->set_temperature(temperature);
      requests[i].mutable_sampling()->set_top_p(top_p);
    }
    const absl::Time start = absl::Now();
    ASSIGN_OR_RETURN(proto::Batch batch, SampleBatch(*engine_, requests));
    const absl::Duration sampling = absl::Now() - start;
    batch.set_learning_rate(1e-6);
    for (int i = 0; i < batch.sequences_size(); ++i) batch.mutable_sequences(i)->set_advantage(i % 2 == 0 ? 1 : -1);
    engine_->DropCache();
    ASSIGN_OR_RETURN(Metrics metrics, trainer_.Step(batch));
    engine_->AdoptWeights(step + 1, model_->Checksum());
    metrics["sampling_seconds"] = absl::ToDoubleSeconds(sampling);
    return metrics;
  }

 private:
  GrpoLoop(std::unique_ptr<Model> model, std::unique_ptr<Engine> engine, Trainer trainer)
      : model_(std::move(model)), engine_(std::move(engine)), trainer_(std::move(trainer)) {}

  std::unique_ptr<Model> model_;
  std::unique_ptr<Engine> engine_;
  Trainer trainer_;
};

}  // namespace

absl::Status CheckCudaKernels(const CheckContext& context) {
  const at::Device device = at::tensor(0).to(at::Device(context.device)).device();
  DeviceKernels kernels =
      cuda::MakeKernels(device, device.is_cpu() ? cuda::EmulatedLauncher(kEmulatedThreads) : cuda::GpuLauncher(device));
  for (const cuda::KernelVerdict& verdict : cuda::CheckKernels(kernels)) {
    context.report(
        {absl::StrCat("faults of the kernel for ", verdict.kernel, verdict.fault.empty() ? "" : ": ", verdict.fault),
         verdict.fault.empty() ? 0.0 : 1.0, 0});
  }
  InstalledKernels() = std::move(kernels);
  return absl::OkStatus();
}

absl::Status CheckGoldenModel(const CheckContext& context) {
  ASSIGN_OR_RETURN(const Json expected, ReadJsonFile(context.golden / "expected.json"));
  const std::vector<int32_t> ids = expected["input_ids"];
  for (const std::string mode : {"exact", "kv"}) {
    const at::Tensor golden = at::tensor(expected[mode]["next_logprob"].get<std::vector<float>>());
    const std::string prefix = absl::StrCat("golden model, ", mode == "kv" ? "rounded" : "exact", " KV, ");
    ModelOptions options = {.exact_kv = mode == "exact", .device = context.device};
    ASSIGN_OR_RETURN(const std::unique_ptr<Model> wide, Model::Load(context.golden, options));
    context.report({prefix + "float32: largest error of a log-probability",
                    NextLogprobs(*wide, ids).sub(golden).abs().max().item<double>(), 2e-4});
    ASSIGN_OR_RETURN(const double wrong, WrongGreedyTokens(*wide, ids, expected[mode]["greedy_ids"]));
    context.report({prefix + "float32: wrong greedy tokens", wrong, 0});

    // The median, since a rounding that changes an expert or a selected entry changes some tokens a lot.
    options.bfloat16 = true;
    ASSIGN_OR_RETURN(const std::unique_ptr<Model> narrow, Model::Load(context.golden, options));
    context.report({prefix + "bfloat16: median error of a log-probability",
                    NextLogprobs(*narrow, ids).sub(golden).abs().median().item<double>(), mode == "kv" ? 0.8 : 0.1});
  }
  return absl::OkStatus();
}

absl::Status CheckTrainingSteps(const CheckContext& context) {
  DeviceKernels kernels = std::exchange(InstalledKernels(), {});
  const absl::StatusOr<Descent> wanted = Descend(context, {.exact_kv = true});
  InstalledKernels() = std::move(kernels);
  RETURN_IF_ERROR(wanted.status());
  for (const bool bfloat16 : {false, true}) {
    ASSIGN_OR_RETURN(const Descent got,
                     Descend(context, {.exact_kv = true, .device = context.device, .bfloat16 = bfloat16}));
    const std::string prefix = absl::StrCat("training, ", PrecisionName(bfloat16), ": relative error of ");
    context.report({prefix + "the gradient's norm", std::abs(got.first_gradient_norm / wanted->first_gradient_norm - 1),
                    bfloat16 ? 0.1 : 1e-3});
    context.report({prefix + "the fall of the loss", std::abs(got.fall_of_loss / wanted->fall_of_loss - 1),
                    bfloat16 ? 0.25 : 0.05});
  }
  return absl::OkStatus();
}

absl::Status CheckSamplerTrainerGap(const CheckContext& context, const std::filesystem::path& dense) {
  constexpr GrpoShape kShape = {.steps = 1, .prompts = 1, .group_size = 4, .prompt_tokens = 20, .new_tokens = 12};
  for (const bool is_dense : {true, false}) {
    for (const bool bfloat16 : {false, true}) {
      const ModelOptions options = {
          .random_init = is_dense, .exact_kv = true, .device = context.device, .bfloat16 = bfloat16};
      ASSIGN_OR_RETURN(GrpoLoop loop, GrpoLoop::Start(is_dense ? dense : context.golden, options));
      ASSIGN_OR_RETURN(const Metrics metrics, loop.Step(0, kShape, /*temperature=*/0.8, /*top_p=*/0.95));
      // In bfloat16 a last bit can tip a rounding, and in the golden model that can change a selection.
      context.report({absl::StrCat(is_dense ? "Qwen3 shape" : "golden model", ", ", PrecisionName(bfloat16),
                                   ": mean sampler-trainer gap"),
                      metrics.at("logprob_gap_mean"),
                      !bfloat16  ? 1e-3
                      : is_dense ? 0.02
                                 : 0.3});
    }
  }
  return absl::OkStatus();
}

absl::Status TimeGrpoSteps(const std::string& device, const std::filesystem::path& folder, const GrpoShape& shape,
                           const std::function<void(double sampling, double all)>& report) {
  InstalledKernels() = {};
  proto::WorkerSpec spec = TrainingSpec();
  spec.mutable_model()->set_folder(folder);
  spec.mutable_model()->set_device(device);
  if (device != "cpu") {
    spec.mutable_engine()->set_kv_cache_bytes(int64_t{4} << 30);
    RETURN_IF_ERROR(PrepareGpu(spec, /*serves=*/true, /*trains=*/true));
  }
  ASSIGN_OR_RETURN(GrpoLoop loop,
                   GrpoLoop::Start(folder, {.random_init = true, .device = device, .bfloat16 = true}, spec.engine()));
  for (int step = 0; step < shape.steps; ++step) {
    const absl::Time start = absl::Now();
    ASSIGN_OR_RETURN(const Metrics metrics, loop.Step(step, shape, /*temperature=*/1, /*top_p=*/1));
    if (metrics.at("trained_tokens") != shape.prompts * shape.group_size * shape.new_tokens) {
      return absl::InternalError("the step did not train on what was sampled");
    }
    report(metrics.at("sampling_seconds"), absl::ToDoubleSeconds(absl::Now() - start));
  }
  return absl::OkStatus();
}

}  // namespace baton
