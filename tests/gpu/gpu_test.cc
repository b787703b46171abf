// The paths that a GPU takes, on the CPU with the CUDA kernels emulated.
#include <iostream>

#include "base/files.h"
#include "base/json.h"
#include "base/testing.h"
#include "tests/gpu/checks.h"
#include "tools/gpu/prepare.h"

namespace baton {
namespace {

class GpuPaths : public ::testing::Test {
 protected:
  void SetUp() override {
    const Json config = {{"model_type", "qwen3"},    {"vocab_size", 100},        {"hidden_size", 32},
                         {"num_hidden_layers", 2},   {"intermediate_size", 48},  {"num_attention_heads", 4},
                         {"num_key_value_heads", 2}, {"head_dim", 16},           {"max_position_embeddings", 512},
                         {"rms_norm_eps", 1e-6},     {"initializer_range", 0.1}, {"tie_word_embeddings", true}};
    ASSERT_OK(WriteFileAtomically(dense_ / "config.json", DumpJson(config)));
    spec_.mutable_model()->set_folder(dense_);
    ASSERT_OK(CheckCudaKernels(context_));
  }

  const fs::path dense_ = ::testing::TempDir();
  const CheckContext context_ = {
      .device = "cpu", .golden = "model/testdata/tiny-v41", .report = [](const Figure& figure) {
        std::cout << figure.name << ": " << figure.value << "\n";
        EXPECT_LE(figure.value, figure.limit) << figure.name;
      }};
  proto::WorkerSpec spec_;
};

TEST_F(GpuPaths, GiveTheGoldenModelsOutputs) { EXPECT_OK(CheckGoldenModel(context_)); }

TEST_F(GpuPaths, TrainAsTheCpuDoes) { EXPECT_OK(CheckTrainingSteps(context_)); }

TEST_F(GpuPaths, SampleWhatTheTrainerComputes) { EXPECT_OK(CheckSamplerTrainerGap(context_, dense_)); }

TEST_F(GpuPaths, MemoryIsCountedByRoleAndRefusedWithItsParts) {
  constexpr uint64_t kMatrices = 100 * 32 + 2 * (2 * 64 * 32 + 2 * 32 * 32 + 3 * 48 * 32);
  constexpr uint64_t kValues = kMatrices + 2 * (2 * 32 + 2 * 16) + 32;
  constexpr uint64_t kSides = 2 * (2 * (64 + 32) + 2 * (32 + 32) + 3 * (48 + 32));
  spec_.mutable_engine()->set_kv_cache_bytes(1 << 20);
  proto::TrainerSpec& trainer = *spec_.mutable_trainer();
  trainer.set_micro_batch_tokens(10);
  ASSERT_OK_AND_ASSIGN(const GpuMemory both, EstimateGpuMemory(spec_, /*serves=*/true, /*trains=*/true));
  EXPECT_EQ(both.weights, 4 * kValues + 2 * kMatrices);
  EXPECT_EQ(both.optimizer, 12 * kValues);
  EXPECT_EQ(both.activations, 40 * kSides);
  EXPECT_EQ(both.peak(), both.weights + both.optimizer + (1 << 20));
  EXPECT_EQ(EstimateGpuMemory(spec_, /*serves=*/true, /*trains=*/false)->peak(), both.weights + (1 << 20));
  EXPECT_OK(CheckGpuMemory(both, both.peak()));
  EXPECT_THAT(CheckGpuMemory(both, both.peak() - 1), IsBadInput("1.0 MiB of KV cache"));

  uint64_t on_both_ranks = 0;
  for (const Ranks& ranks : {Ranks{.rank = 0, .size = 2}, Ranks{.rank = 1, .size = 2}}) {
    const GpuMemory own = EstimateGpuMemory(spec_, false, true, {&ranks, Division::Kind::kSharded}).value();
    EXPECT_NEAR(own.optimizer, 0.5 * both.optimizer, 0.05 * both.optimizer);
    on_both_ranks += own.weights + own.optimizer;
  }
  EXPECT_EQ(on_both_ranks, both.weights + both.optimizer);

  trainer.set_lora_rank(2);
  trainer.set_kl_weight(0.1);
  ASSERT_OK_AND_ASSIGN(const GpuMemory lora, EstimateGpuMemory(spec_, /*serves=*/false, /*trains=*/true));
  EXPECT_EQ(lora.peak(), both.weights + 5 * 4 * 2 * kSides + both.activations);
}

TEST_F(GpuPaths, AMissingGpuIsRefused) {
  spec_.mutable_model()->set_device("cuda:99");
  EXPECT_THAT(PrepareGpu(spec_, /*serves=*/true, /*trains=*/false), IsBadInput("needs an NVIDIA GPU"));
}

}  // namespace
}  // namespace baton
