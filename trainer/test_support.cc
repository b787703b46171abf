#include "trainer/test_support.h"

#include <cmath>

#include "absl/log/check.h"
#include "base/random.h"

namespace baton {
namespace {

constexpr char kConfig[] = R"({
  "model_type": "qwen3_moe", "vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "head_dim": 8,
  "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 16, "moe_intermediate_size": 8,
  "num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": true, "max_position_embeddings": 512,
  "initializer_range": 0.2, "tie_word_embeddings": true
})";

// Follows from the token and its position, so that common prefixes agree unless `salt` differs.
void AddRouting(const ModelFacts& facts, uint64_t salt, proto::TrainingSequence& sequence) {
  proto::Routing& routing = *sequence.mutable_routing();
  routing.set_positions(sequence.tokens_size() - 1);
  for (int position = 0; position < routing.positions(); ++position) {
    for (int layer = 0; layer < facts.moe_layers; ++layer) {
      const uint64_t first = RandomBits(sequence.tokens(position), position + layer + (position > 2 ? salt : 0)) >> 1;
      for (int k = 0; k < facts.experts_per_token; ++k) routing.add_experts((first + k) % facts.experts);
    }
  }
}

}  // namespace

TinyJob::TinyJob() {
  CHECK_OK(WriteFileAtomically(scratch() / "base/config.json", kConfig));
  spec_.mutable_model()->set_folder(scratch() / "base");
  settings().set_checkpoint_folder(scratch() / "checkpoints");
  settings().set_clip_low(0.2);
  settings().set_clip_high(0.3);
  settings().set_constant_length(16);
  settings().set_beta1(0.9);
  settings().set_beta2(0.95);
  settings().set_epsilon(1e-8);
  settings().set_weight_decay(0.1);
  settings().set_max_grad_norm(1);
  settings().set_micro_batch_tokens(64);
  settings().set_routing_replay(true);
  settings().set_lora_alpha(4);
}

std::unique_ptr<Model> TinyJob::LoadModel() const {
  auto model = Model::Load(spec_.model().folder(), {.random_init = true, .seed = spec_.model().seed()});
  CHECK_OK(model);
  return *std::move(model);
}

std::vector<proto::Batch> TinyJob::TwoPhases() const {
  const std::unique_ptr<Model> model = LoadModel();
  std::vector<proto::Batch> batches;
  for (int update = 1; update <= 6; ++update) {
    proto::Batch& batch = batches.emplace_back(RandomBatch(model->facts(), update));
    batch.set_update(update);
    batch.set_objective(update <= 2 ? proto::Batch::SUPERVISED : proto::Batch::POLICY);
    batch.set_first_of_phase(update == 1 || update == 3);
  }
  return batches;
}

std::set<std::string> TinyJob::Folders() const {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(Folder(""))) names.insert(entry.path().filename());
  return names;
}

proto::Batch RandomBatch(const ModelFacts& facts, uint64_t seed) {
  uint64_t counter = 0;
  const auto below = [&](int64_t limit) { return static_cast<int>(RandomBits(seed, counter++) % limit); };
  proto::Batch batch;
  batch.set_learning_rate(0.01);
  batch.mutable_sampling()->set_temperature(1);
  const auto append = [&](proto::TrainingSequence& sequence, int tokens, bool sampled) {
    for (int i = 0; i < tokens; ++i) {
      sequence.add_tokens(below(facts.vocab_size));
      sequence.add_loss_weights(sampled ? 1 : 0);
      sequence.add_logprobs(sampled ? -std::log(facts.vocab_size) + (below(11) - 5) / 10.0 : 0);
    }
  };
  for (int group = 0; group < 3; ++group) {
    proto::TrainingSequence prompt;
    append(prompt, 1 + below(12), false);
    for (int sample = 0; sample < 4; ++sample) {
      proto::TrainingSequence& sequence = *batch.add_sequences() = prompt;
      for (int turn = below(2); turn < 2; ++turn) {
        append(sequence, 1 + below(6), true);
        append(sequence, below(3), false);
      }
      sequence.set_advantage(sample - 1.0F);
      AddRouting(facts, sample / 3, sequence);
    }
  }
  *batch.add_sequences() = batch.sequences(0);
  append(*batch.add_sequences(), 3, false);
  return batch;
}

}  // namespace baton
