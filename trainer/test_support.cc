#include "trainer/test_support.h"

#include <cmath>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/random.h"

namespace baton {
namespace {

constexpr char kQwenConfig[] = R"({
  "model_type": "qwen3_moe", "vocab_size": VOCAB_SIZE, "hidden_size": 16, "num_hidden_layers": 2, "head_dim": 8,
  "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 16, "moe_intermediate_size": 8,
  "num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": true, "max_position_embeddings": 32768,
  "initializer_range": 0.2, "tie_word_embeddings": true
})";

constexpr char kV41Config[] = R"({"model_type": "deepseek_v41", "text_config": {
  "model_type": "deepseek_v41_text", "vocab_size": VOCAB_SIZE, "hidden_size": 32, "num_hidden_layers": 3,
  "max_position_embeddings": 32768, "rms_norm_eps": 1e-20, "tie_word_embeddings": false,
  "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "qk_rope_head_dim": 16, "q_lora_rank": 32,
  "o_lora_rank": 32, "o_groups": 2, "sliding_window": 8, "rope_theta": 10000, "compress_rope_theta": 160000,
  "rope_scaling": {"rope_type": "yarn", "factor": 1, "beta_fast": 32, "beta_slow": 1,
                   "original_max_position_embeddings": 32768},
  "compress_ratios": [0, 2, 1], "kv_source_layer_ids": [1, 2], "index_source_layer_ids": [1, 2], "index_n_heads": 2,
  "index_head_dim": 32, "index_topk": 8, "candidate_source_layer_id": -1,
  "n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
  "scoring_func": "sqrtsoftplus", "topk_method": "noaux_tc", "norm_topk_prob": true, "routed_scaling_factor": 1.5,
  "swiglu_limit": 10, "hc_mult": 4, "hc_sinkhorn_iters": 3, "hc_eps": 1e-06, "engram_layer_ids": [],
  "num_nextn_predict_layers": 0
}})";

// Follows from the token and its position, so that common prefixes agree unless `salt` differs.
void AddRouting(const ModelFacts& facts, uint64_t salt, proto::TrainingSequence& sequence) {
  proto::Routing& routing = *sequence.mutable_routing();
  routing.set_positions(sequence.tokens_size() - 1);
  for (int position = 0; position < routing.positions(); ++position) {
    for (int layer = 0; layer < facts.moe_layers; ++layer) {
      const uint64_t first = RandomBits(sequence.tokens(position), position + layer + (position > 2 ? salt : 0)) >> 1;
      const bool skipped = first % 7 == 0;
      for (int k = 0; k < facts.experts_per_token; ++k) routing.add_experts(skipped ? -1 : (first + k) % facts.experts);
    }
  }
}

}  // namespace

TinyJob::TinyJob(Family family, int vocab_size) {
  const std::string config = absl::StrReplaceAll(family == Family::kV41 ? kV41Config : kQwenConfig,
                                                 {{"VOCAB_SIZE", absl::StrCat(vocab_size)}});
  CHECK_OK(WriteFileAtomically(scratch() / "base/config.json", config));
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
