#include "inference/test_support.h"

#include <ATen/core/Tensor.h>

#include <deque>
#include <map>
#include <span>

#include "base/files.h"
#include "base/testing.h"
#include "model/image/patches.h"
#include "model/image/spans.h"
#include "model/model.h"
#include "model/packed_batch.h"

namespace baton {
namespace {

constexpr char kCommonConfig[] = R"("vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 4,
    "num_attention_heads": 4, "max_position_embeddings": 2048, "moe_intermediate_size": 16, "num_experts_per_tok": 2)";
constexpr char kLlamaConfig[] = R"("intermediate_size": 48, "num_key_value_heads": 2, "initializer_range": 0.2)";
constexpr char kV41Config[] = R"("model_type": "deepseek_v41", "head_dim": 32, "qk_rope_head_dim": 8, "q_lora_rank": 16,
    "o_groups": 2, "o_lora_rank": 8, "n_routed_experts": 5, "hc_mult": 2, "rope_theta": 10000,
    "compress_rope_theta": 50000, "index_n_heads": 16, "index_head_dim": 32, "index_topk": 4)";

// As the trainer finds it: from the size of the top-p set, not from the sampler's code.
double Logprob(const at::Tensor& logits, float temperature, int64_t kept, int32_t token) {
  const at::Tensor scaled = logits.to(at::kDouble).div(temperature > 0 ? temperature : 1);
  const at::Tensor top = std::get<0>(scaled.topk(kept));
  EXPECT_GE(scaled[token].item<double>(), top[temperature > 0 ? kept - 1 : 0].item<double>() - 1e-4);
  return scaled[token].sub(top.logsumexp(0)).item<double>();
}

}  // namespace

fs::path WriteTestModel(const std::string& name, const fs::path& folder) {
  const std::map<std::string, std::string> shapes = {
      {"llama", R"("model_type": "llama")"},
      {"qwen3_moe", R"("model_type": "qwen3_moe", "head_dim": 20, "num_experts": 5, "mlp_only_layers": [1])"},
      {"v41_window_only", R"("sliding_window": 20, "compress_ratios": [0, 0, 0, 0])"},
      {"v41_odd_ratios", R"("sliding_window": 2, "compress_ratios": [3, 3, 5, 5], "kv_source_layer_ids": [0, 2],
          "index_source_layer_ids": [0, 2, 3])"},
      {"v41_pool", R"("sliding_window": 7, "compress_ratios": [0, 2, 1, 1], "kv_source_layer_ids": [1, 2],
          "index_source_layer_ids": [1, 2, 3], "candidate_source_layer_id": 2, "candidate_topk_blocks": 3,
          "candidate_block_size": 3)"},
      {"v41_draft", R"("sliding_window": 4, "compress_ratios": [2, 2, 2, 2], "kv_source_layer_ids": [0, 2],
          "index_source_layer_ids": [0, 2], "num_nextn_predict_layers": 2, "dspark_block_size": 4,
          "dspark_noise_token_id": 49, "dspark_target_layer_ids": [1, 3], "dspark_markov_rank": 8,
          "dspark_n_routed_experts": 3, "dspark_num_experts_per_tok": 1)"}};
  const char* family = name.starts_with("v41") ? kV41Config : kLlamaConfig;
  EXPECT_OK(WriteFileAtomically(folder / "config.json",
                                absl::StrCat("{", kCommonConfig, ",", family, ",", shapes.at(name), "}")));
  return folder;
}

proto::GenerateRequest MakeRequest(uint64_t id, const std::vector<int32_t>& tokens, int max_new_tokens) {
  proto::GenerateRequest request;
  request.set_id(id);
  request.set_seed(id);
  request.mutable_tokens()->Add(tokens.begin(), tokens.end());
  request.set_max_new_tokens(max_new_tokens);
  request.mutable_sampling()->set_temperature(1);
  return request;
}

std::vector<int32_t> WholeSequence(const proto::GenerateRequest& request, const proto::GenerateChunk& result) {
  std::vector<int32_t> tokens(request.tokens().begin(), request.tokens().end());
  tokens.insert(tokens.end(), result.sampled().tokens().begin(), result.sampled().tokens().end());
  return tokens;
}

void ExpectMatchesWholePass(const Model& model, const proto::GenerateRequest& request,
                            const proto::GenerateChunk& result) {
  SCOPED_TRACE(absl::StrCat("request ", request.id()));
  ASSERT_NE(result.finish(), proto::GenerateChunk::FAILED) << result.error();
  const proto::SampledTokens& sampled = result.sampled();
  std::vector<int32_t> inputs = WholeSequence(request, result);
  inputs.pop_back();
  std::deque<ImagePatches> patches;
  std::vector<PackedImage> images;
  for (const proto::RequestImage& image : request.images()) {
    ASSERT_OK(MarkSpan(model.facts().vision.get(), image.file(), image.position(), inputs));
    images.push_back(
        {image.position(), &patches.emplace_back(ReadPatches(*model.facts().vision, image.file()).value())});
  }
  const PackedSequence sequence{.tokens = inputs, .images = images};
  PackedBatch batch(model.facts(), {&sequence, 1});
  const ForwardResult whole = model.Forward(batch);

  const at::Tensor logits = model.head()(whole.hidden);
  for (int i = 0; i < sampled.tokens_size(); ++i) {
    const int64_t kept = sampled.top_p_sizes().empty() ? logits.size(1) : sampled.top_p_sizes(i);
    const at::Tensor row = logits[request.tokens_size() - 1 + i];
    EXPECT_NEAR(sampled.logprobs(i), Logprob(row, request.sampling().temperature(), kept, sampled.tokens(i)), 2e-4);
  }

  if (model.facts().moe_layers == 0) {
    EXPECT_FALSE(sampled.has_routing());
    return;
  }
  const at::Tensor routing = whole.routing.slice(0, request.routing_from());
  EXPECT_EQ(sampled.routing().first_position(), request.routing_from());
  EXPECT_EQ(sampled.routing().positions(), routing.size(0));
  // The decoder's experts may be missing where no logits were needed.
  ASSERT_EQ(sampled.routing().experts_size(), routing.numel());
  const int64_t per_layer = routing.size(2), per_position = routing.size(1) * per_layer;
  const bool has_decoder = model.facts().architecture == "deepseek_v41";
  for (int64_t i = 0; i < routing.numel(); ++i) {
    const bool optional = has_decoder && request.routing_from() + i / per_position < request.tokens_size() - 1 &&
                          i % per_position / per_layer >= model.facts().decoder_layer;
    if (optional && sampled.routing().experts(i) == -1) continue;
    ASSERT_EQ(sampled.routing().experts(i), routing.const_data_ptr<int32_t>()[i]) << "at " << i;
  }
}

}  // namespace baton
