#include "tools/bench/grpo_bench.h"

#include <unistd.h>

#include <cstdio>
#include <memory>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "base/random.h"
#include "base/status.h"
#include "inference/engine.h"
#include "inference/threads.h"
#include "model/model.h"
#include "tools/bench/measure.h"
#include "tools/bench/peer_process.h"
#include "tools/bench/sample_batch.h"
#include "trainer/trainer.h"

namespace baton {
namespace {

constexpr int kPrompts = 4;
constexpr int kPromptTokens = 128;
constexpr int kGroupSize = 8;
constexpr int kNewTokens = 64;
constexpr double kLearningRate = 1e-6;
// The peer's OpenMP threads spin for 200 ms after their last work, which would take cores from us.
constexpr absl::Duration kSettle = absl::Milliseconds(300);

// The shape of SmolLM2-135M.
Json ModelConfig(const GrpoBenchOptions& options) {
  return {{"model_type", "llama"},     {"vocab_size", options.vocabulary},
          {"hidden_size", 576},        {"num_hidden_layers", options.layers},
          {"intermediate_size", 1536}, {"num_attention_heads", 9},
          {"num_key_value_heads", 3},  {"max_position_embeddings", 8192},
          {"rms_norm_eps", 1e-5},      {"rope_theta", 100000},
          {"hidden_act", "silu"},      {"tie_word_embeddings", true}};
}

proto::WorkerSpec Spec() {
  proto::WorkerSpec spec;
  proto::TrainerSpec& trainer = *spec.mutable_trainer();
  trainer.set_clip_low(0.2);
  trainer.set_clip_high(0.2);
  trainer.set_beta1(0.9);
  trainer.set_beta2(0.999);
  trainer.set_epsilon(1e-8);
  trainer.set_max_grad_norm(1);
  trainer.set_micro_batch_tokens(1024);
  return spec;
}

std::vector<proto::GenerateRequest> Requests(int step, int64_t vocabulary) {
  std::vector<proto::GenerateRequest> requests(kPrompts * kGroupSize);
  for (int i = 0; i < std::ssize(requests); ++i) {
    const uint64_t prompt_seed = RandomBits(step, i / kGroupSize);
    for (int j = 0; j < kPromptTokens; ++j) requests[i].add_tokens(RandomBits(prompt_seed, j) % vocabulary);
    requests[i].set_id(i);
    requests[i].set_seed(RandomBits(prompt_seed, kPromptTokens + i));
    requests[i].set_max_new_tokens(kNewTokens);
    requests[i].mutable_sampling()->set_temperature(1);
  }
  return requests;
}

// All that a worker with both roles does for a step. Returns the seconds that sampling took.
absl::StatusOr<double> Step(int step, const Model& model, Engine& engine, Trainer& trainer) {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(proto::Batch batch, SampleBatch(engine, Requests(step, model.facts().vocab_size)));
  const absl::Duration sampling = absl::Now() - start;
  batch.set_learning_rate(kLearningRate);
  for (int i = 0; i < batch.sequences_size(); ++i) batch.mutable_sequences(i)->set_advantage(i % 2 == 0 ? 1 : -1);
  engine.DropCache();
  ASSIGN_OR_RETURN(const Metrics metrics, trainer.Step(batch));
  if (metrics.at("trained_tokens") != kPrompts * kGroupSize * kNewTokens || metrics.at("logprob_gap_max") > 1e-3) {
    return absl::InternalError("the step did not train on what was sampled");
  }
  engine.AdoptWeights(model.Checksum());
  return absl::ToDoubleSeconds(sampling);
}

absl::StatusOr<PeerProcess> StartTrl(const GrpoBenchOptions& options, const fs::path& folder) {
  return PeerProcess::Start(
      "trl_grpo.py",
      {absl::StrCat("--model=", folder.string()), absl::StrCat("--steps=", options.steps + 1),
       absl::StrCat("--prompts=", kPrompts), absl::StrCat("--prompt-tokens=", kPromptTokens),
       absl::StrCat("--group-size=", kGroupSize), absl::StrCat("--new-tokens=", kNewTokens),
       absl::StrCat("--learning-rate=", kLearningRate), absl::StrCat("--micro-batch=", options.peer_micro_batch)},
      folder);
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunGrpoBench(const GrpoBenchOptions& options) {
  const ScratchFolder folder;
  RETURN_IF_ERROR(WriteFileAtomically(folder.path() / "config.json", DumpJson(ModelConfig(options))));
  ASSIGN_OR_RETURN(PeerProcess peer, StartTrl(options, folder.path()));
  LimitSpinWaiting();  // As a worker does. It sets the environment, which the peer must not inherit.
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, Model::Load(folder.path(), {.random_init = true}));
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(*model, {}));
  ASSIGN_OR_RETURN(Trainer trainer, Trainer::Create(*model, Spec()));

  std::vector<double> our_times;
  std::vector<double> peer_times;
  for (int step = 0; step <= options.steps; ++step) {
    absl::SleepFor(kSettle);
    const absl::Time start = absl::Now();
    ASSIGN_OR_RETURN(const double sampling, Step(step, *model, *engine, trainer));
    const double ours = absl::ToDoubleSeconds(absl::Now() - start);
    ASSIGN_OR_RETURN(const double theirs, peer.TakeTurn());
    absl::FPrintF(stderr, "%s: ours %.2f s (%.2f s of it sampling), peer %.2f s\n",
                  step == 0 ? "warm-up" : absl::StrCat("step ", step), ours, sampling, theirs);
    if (step == 0) continue;
    our_times.push_back(ours);
    peer_times.push_back(theirs);
  }
  ASSIGN_OR_RETURN(const double our_memory, PeakResidentBytes(::getpid()));
  ASSIGN_OR_RETURN(const double peer_memory, PeakResidentBytes(peer.pid()));
  return std::vector<BenchRow>{{"step_time", "s", Median(our_times), Median(peer_times), peer.name()},
                               {"peak_memory", "GiB", our_memory / (1 << 30), peer_memory / (1 << 30), peer.name()}};
}

}  // namespace baton
