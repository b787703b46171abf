// Very long sequences, on a small model.
#include <malloc.h>
#include <unistd.h>

#include <fstream>

#include "absl/time/clock.h"
#include "base/status.h"
#include "tools/bench/cache/parts.h"
#include "tools/bench/measure.h"
#include "trainer/trainer.h"

namespace baton::cache_bench {
namespace {

constexpr double kMiB = 1 << 20;

absl::StatusOr<std::unique_ptr<Model>> SmallModel() {
  return RandomModel({{"vocab_size", 4096},
                      {"hidden_size", 64},
                      {"num_hidden_layers", 4},
                      {"num_attention_heads", 2},
                      {"head_dim", 64},
                      {"q_lora_rank", 32},
                      {"o_lora_rank", 32},
                      {"sliding_window", 64},
                      {"compress_ratios", {0, 8, 1, 1}},
                      {"kv_source_layer_ids", {1, 2}},
                      {"index_source_layer_ids", {1, 2, 3}},
                      {"candidate_source_layer_id", 2},
                      {"candidate_topk_blocks", 64},
                      {"index_n_heads", 2},
                      {"index_head_dim", 32},
                      {"index_topk", 64},
                      {"n_routed_experts", 4},
                      {"moe_intermediate_size", 32}});
}

// How far `work` raises the process's resident memory at its peak, in MiB.
absl::StatusOr<double> PeakGrowth(absl::FunctionRef<absl::Status()> work) {
  ::malloc_trim(0);
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) {
    return absl::UnavailableError("cannot reset the peak of resident memory");
  }
  ASSIGN_OR_RETURN(const double before, PeakResidentBytes(::getpid()));
  RETURN_IF_ERROR(work());
  ASSIGN_OR_RETURN(const double peak, PeakResidentBytes(::getpid()));
  return (peak - before) / kMiB;
}

absl::StatusOr<double> PrefillMemory(const Model& model, int length) {
  return PeakGrowth([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(model, {}));
    engine->Add(RandomRequest(model, length, 1));
    return SecondsToNextToken(*engine).status();
  });
}

// Every token but the first has a loss.
absl::StatusOr<double> StepMemory(Trainer& trainer, const Model& model, int length) {
  proto::Batch batch;
  batch.set_objective(proto::Batch::SUPERVISED);
  batch.set_learning_rate(1e-6);
  proto::TrainingSequence& sequence = *batch.add_sequences();
  *sequence.mutable_tokens() = RandomRequest(model, length, 0).tokens();
  for (int i = 0; i < length; ++i) sequence.add_loss_weights(i > 0 ? 1 : 0);
  return PeakGrowth([&] { return trainer.Step(batch).status(); });
}

absl::StatusOr<double> TrainingMemory(int length, proto::TrainerSpec::ActivationCheckpointing checkpointing) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, SmallModel());
  proto::WorkerSpec spec;
  proto::TrainerSpec& settings = *spec.mutable_trainer();
  settings.set_beta1(0.9);
  settings.set_beta2(0.999);
  settings.set_epsilon(1e-8);
  settings.set_micro_batch_tokens(1024);
  settings.set_indexer_loss_weight(1);
  settings.set_checkpoint_activations(checkpointing);
  ASSIGN_OR_RETURN(Trainer trainer, Trainer::Create(*model, spec));
  RETURN_IF_ERROR(StepMemory(trainer, *model, 100).status());  // Maps the libraries' code.
  return StepMemory(trainer, *model, length);
}

}  // namespace

Rows Long(int shorten) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, SmallModel());
  RETURN_IF_ERROR(PrefillMemory(*model, 1024).status());  // Maps the libraries' code.
  std::vector<BenchRow> rows;
  for (const int length : {32768 / shorten, 65536 / shorten, 131072 / shorten}) {
    ASSIGN_OR_RETURN(const double memory, PrefillMemory(*model, length));
    rows.push_back({absl::StrCat("prefill_memory_", length), "MiB", memory});
  }
  return rows;
}

Rows Million(int shorten) {
  constexpr int kNewTokens = 16;
  const int length = (1 << 20) / shorten;
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, SmallModel());
  double prefill = 0, held = 0;
  std::vector<double> decodes;
  const auto generate = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(*model, {}));
    engine->Add(RandomRequest(*model, length, kNewTokens));
    ASSIGN_OR_RETURN(prefill, SecondsToNextToken(*engine));
    held = engine->held_bytes();
    while (!engine->idle()) {
      ASSIGN_OR_RETURN(decodes.emplace_back(), SecondsToNextToken(*engine));
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const double memory, PeakGrowth(generate));
  return std::vector<BenchRow>{{absl::StrCat("prefill_time_", length), "s", prefill},
                               {absl::StrCat("decode_time_", length), "ms", 1000 * Median(decodes)},
                               {absl::StrCat("cache_", length), "MiB", held / kMiB},
                               {absl::StrCat("memory_", length), "MiB", memory}};
}

Rows Training(int shorten) {
  std::vector<BenchRow> rows;
  for (const int length : {8192 / shorten, 16384 / shorten, 32768 / shorten}) {
    ASSIGN_OR_RETURN(const double ours, TrainingMemory(length, proto::TrainerSpec::ALWAYS));
    ASSIGN_OR_RETURN(const double keeping, TrainingMemory(length, proto::TrainerSpec::NEVER));
    rows.push_back({absl::StrCat("training_memory_", length), "MiB", ours, keeping, "no checkpointing"});
  }
  return rows;
}

}  // namespace baton::cache_bench
