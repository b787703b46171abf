#include "trainer/trainer.h"

#include <ATen/Parallel.h>
#include <c10/core/Allocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "absl/log/check.h"
#include "base/random.h"
#include "base/testing.h"
#include "trainer/test_support.h"

namespace baton {
namespace {

using Family = TinyJob::Family;

// A policy batch of one prompt and `samples` replies to it.
proto::Batch EpisodeBatch(int prompt_tokens, int reply_tokens, int samples, uint64_t seed) {
  proto::Batch batch;
  batch.set_learning_rate(0.01);
  for (int sample = 0; sample < samples; ++sample) {
    proto::TrainingSequence& sequence = *batch.add_sequences();
    sequence.set_advantage(sample % 2 == 0 ? -1 : 1);
    for (int position = 0; position < prompt_tokens + reply_tokens; ++position) {
      const bool sampled = position >= prompt_tokens;
      sequence.add_tokens(RandomBits(RandomBits(seed, sampled ? 1 + sample : 0), position) % 40);
      sequence.add_loss_weights(sampled ? 1 : 0);
      sequence.add_logprobs(sampled ? -4 : 0);
    }
  }
  return batch;
}

int64_t HeapBytes() {
  const struct mallinfo heap = ::mallinfo();
  return int64_t{static_cast<uint32_t>(heap.uordblks)} + static_cast<uint32_t>(heap.hblkhd);  // Each wraps at 4 GiB.
}

// Looks at the whole heap whenever this thread allocates a tensor. Under a sanitiser only the tensors show.
class MemoryMeter final : public c10::MemoryReportingInfoBase {
 public:
  void reportMemoryUsage(void*, int64_t change, size_t, size_t, c10::Device) override {
    tensors_ += change;
    if (change > 0) peak_ = std::max({peak_, tensors_, HeapBytes() - start_});
  }
  bool memoryProfilingEnabled() const override { return true; }

  int64_t peak() const { return peak_; }

 private:
  int64_t start_ = HeapBytes();
  int64_t tensors_ = 0;
  int64_t peak_ = 0;
};

// Beyond the weights and the optimiser.
int64_t PeakBytesOfAStep(TinyJob& job, const proto::Batch& batch) {
  job.settings().set_routing_replay(false);
  const std::unique_ptr<Model> model = job.LoadModel();
  Trainer trainer = Trainer::Create(*model, job.spec()).value();
  const auto meter = std::make_shared<MemoryMeter>();
  const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, meter);
  const absl::StatusOr<Metrics> metrics = trainer.Step(batch);
  CHECK_OK(metrics);
  EXPECT_GT(metrics->at("grad_norm"), 0);
  return meter->peak();
}

// For 32K tokens: tools/bazel test //trainer:trainer_test --test_env=BATON_TOKENS=32768 --test_output=all
TEST(TrainerTest, AStepsMemoryIsLinearInTheEpisodesLength) {
  const char* chosen = std::getenv("BATON_TOKENS");
  const int tokens = chosen == nullptr ? 4096 : std::stoi(chosen);
  for (const Family family : {Family::kQwen, Family::kV41}) {
    TinyJob job(family);
    const auto peak = [&](int length) { return PeakBytesOfAStep(job, EpisodeBatch(8, length - 8, 1, /*seed=*/0)); };
    peak(tokens);  // Libraries allocate some buffers once, and keep them.
    const int64_t quarter = peak(tokens / 4), half = peak(tokens / 2), whole = peak(tokens);
    std::printf("%ld, %ld and %ld bytes for a quarter, half and all of %d tokens\n", quarter, half, whole, tokens);
    EXPECT_GT(half, quarter * 3 / 2);
    EXPECT_LT(whole - half, 2.05 * (half - quarter));
  }
}

TEST(TrainerTest, CheckpointedActivationsTakeLessMemoryAndGiveTheSameStep) {
  for (const auto [family, lora_rank] : {std::pair(Family::kQwen, 0), {Family::kV41, 0}, {Family::kV41, 2}}) {
    TinyJob job(family);
    job.settings().set_lora_rank(lora_rank);
    job.settings().set_micro_batch_tokens(1000);
    job.settings().set_routing_replay(false);
    const proto::Batch batch = EpisodeBatch(8, 1500, 1, /*seed=*/0);
    std::vector<double> norms, peaks;
    for (const auto mode : {proto::TrainerSpec::NEVER, proto::TrainerSpec::AUTO}) {
      job.settings().set_checkpoint_activations(mode);
      const std::unique_ptr<Model> model = job.LoadModel();
      norms.push_back(Trainer::Create(*model, job.spec()).value().Step(batch).value().at("grad_norm"));
      peaks.push_back(PeakBytesOfAStep(job, batch));
    }
    EXPECT_NEAR(norms[1], norms[0], 1e-5 * norms[0]);
    EXPECT_LT(peaks[1], 0.9 * peaks[0]);
  }
}

TEST(TrainerTest, IndexersLearnAndRoutersEvenOut) {
  TinyJob job(Family::kV41);
  job.settings().set_routing_replay(false);
  job.settings().set_indexer_loss_weight(1);
  job.settings().set_router_bias_rate(0.02);
  const std::unique_ptr<Model> model = job.LoadModel();
  // Each router starts with a favourite, and only the indexers can learn.
  for (const Parameter& parameter : model->weights().parameters()) {
    if (parameter.name.ends_with(".gate.bias")) parameter.value[0].fill_(0.8);
  }
  Trainer trainer = Trainer::Create(*model, job.spec()).value();
  proto::Batch batch = EpisodeBatch(60, 40, 2, /*seed=*/0);
  for (proto::TrainingSequence& sequence : *batch.mutable_sequences()) sequence.set_advantage(1e-20);
  const Metrics first = trainer.Step(batch).value();
  Metrics last;
  for (int step = 0; step < 40; ++step) last = trainer.Step(batch).value();
  EXPECT_LT(last.at("indexer_loss"), 0.6 * first.at("indexer_loss"));
  EXPECT_GT(first.at("expert_load_max"), 1.8);
  EXPECT_LT(last.at("expert_load_max"), 1.4);

  TinyJob qwen(Family::kQwen);
  qwen.settings().set_router_bias_rate(0.02);
  EXPECT_THAT(Trainer::Create(*qwen.LoadModel(), qwen.spec()), IsBadInput("router_bias_rate has nothing to train"));
}

TEST(TrainerTest, SteeringDoesNotDependOnTheCutIntoMicroBatches) {
  std::vector<Metrics> results;
  for (const int micro_batch_tokens : {1, 4096}) {
    TinyJob job(Family::kV41);
    job.settings().set_routing_replay(false);
    job.settings().set_indexer_loss_weight(1);
    job.settings().set_router_bias_rate(0.02);
    job.settings().set_micro_batch_tokens(micro_batch_tokens);
    const std::unique_ptr<Model> model = job.LoadModel();
    proto::Batch batch = EpisodeBatch(60, 10, 4, /*seed=*/0);
    for (proto::TrainingSequence& sequence : *batch.mutable_sequences()) sequence.set_advantage(1e-20);
    results.push_back(Trainer::Create(*model, job.spec()).value().Step(batch).value());
  }
  for (const char* name : {"indexer_loss", "grad_norm", "expert_load_max"}) {
    EXPECT_NEAR(results[0].at(name) / results[1].at(name), 1, 1e-3) << name;
  }
}

TEST(TrainerTest, NeverHoldsAllLogits) {
  constexpr int kTokens = 2048, kVocabulary = 8192;
  TinyJob job(Family::kQwen, kVocabulary);
  job.settings().set_kl_weight(0.1);
  job.settings().set_micro_batch_tokens(2 * kTokens);
  proto::Batch batch = EpisodeBatch(1, kTokens / 16, 16, /*seed=*/0);
  batch.set_first_of_phase(true);
  // The policy's logits and the reference's, 256 rows of each, come to a quarter of this.
  constexpr int64_t kAllLogitBytes = int64_t{kTokens} * kVocabulary * sizeof(float);
  EXPECT_LT(PeakBytesOfAStep(job, batch), kAllLogitBytes / 2);
}

// The batches are large enough for ATen and our kernels to divide their work.
TEST(TrainerTest, DeterministicWeightsDependNeitherOnThreadsNorOnRestoring) {
  const int usual_threads = at::get_num_threads();
  for (const Family family : {Family::kQwen, Family::kV41}) {
    for (const int lora_rank : {0, 3}) {
      TinyJob job(family, /*vocab_size=*/2503);
      job.settings().set_deterministic(true);
      job.settings().set_routing_replay(false);
      job.settings().set_kl_weight(0.1);
      job.settings().set_max_grad_norm(0.01);
      job.settings().set_micro_batch_tokens(4096);
      job.settings().set_lora_rank(lora_rank);
      if (family == Family::kV41 && lora_rank == 0) {
        job.settings().set_indexer_loss_weight(1);
        job.settings().set_router_bias_rate(0.01);
        job.settings().set_checkpoint_activations(proto::TrainerSpec::ALWAYS);
      }
      const auto step = [](Trainer& trainer, int update, int threads) {
        proto::Batch batch = EpisodeBatch(101, 67, 17, update);
        batch.set_first_of_phase(update == 1);
        at::set_num_threads(threads);
        const Metrics metrics = trainer.Step(batch).value();
        EXPECT_EQ(at::get_num_threads(), threads);
        return metrics;
      };

      const std::unique_ptr<Model> alone = job.LoadModel();
      Trainer unbroken = Trainer::Create(*alone, job.spec()).value();
      for (int update = 1; update <= 2; ++update) {
        const std::unique_ptr<Model> model = job.LoadModel();
        Trainer restored = Trainer::Create(*model, job.spec()).value();
        if (update > 1) {
          ASSERT_OK(restored.LoadCheckpoint(job.Folder(absl::StrCat(update - 1))));
        }
        EXPECT_EQ(step(restored, update, /*threads=*/1 + update), step(unbroken, update, /*threads=*/1));
        EXPECT_EQ(model->Checksum(), alone->Checksum()) << "update " << update << ", LoRA rank " << lora_rank;
        ASSERT_OK(restored.SaveCheckpoint(job.Folder(absl::StrCat(update))));
      }
    }
  }
  at::set_num_threads(usual_threads);
}

}  // namespace
}  // namespace baton
