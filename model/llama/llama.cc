#include "model/llama/llama.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>

#include <optional>
#include <utility>
#include <vector>

#include "model/kernels/custom_gradient.h"
#include "model/layers.h"

namespace baton {
namespace {

class Attention {
 public:
  Attention(const LlamaConfig& config, const Scope& scope) : head_size_(config.head_size) {
    const int hidden = config.hidden_size, query_size = config.heads * head_size_,
              kv_size = config.kv_heads * head_size_;
    const float deviation = config.initializer_range;
    query_ = scope.AddLinear("q_proj", query_size, hidden, deviation, config.qkv_bias);
    key_ = scope.AddLinear("k_proj", kv_size, hidden, deviation, config.qkv_bias);
    value_ = scope.AddLinear("v_proj", kv_size, hidden, deviation, config.qkv_bias);
    output_ = scope.AddLinear("o_proj", hidden, query_size, deviation, config.output_bias);
    if (config.qk_norm) {
      query_norm_ = scope.AddNorm("q_norm", head_size_, config.norm_epsilon);
      key_norm_ = scope.AddNorm("k_norm", head_size_, config.norm_epsilon);
    }
    const StreamSpec stream = {.width = kv_size, .attention_heads = config.kv_heads, .native_bytes = 2 * kv_size};
    key_stream_ = scope.AddStream(stream);
    value_stream_ = scope.AddStream(stream);
  }

  at::Tensor operator()(const at::Tensor& input, const Rotation& rotation, TokenBatch& batch) const {
    const std::vector<at::Tensor> projected = ApplyEach({query_, key_, value_}, input);
    const at::Tensor queries = Rotate(Heads(projected[0], query_norm_), rotation);
    const at::Tensor keys = Rotate(Heads(projected[1], key_norm_), rotation);
    const at::Tensor values = Heads(projected[2], std::nullopt);
    return (*output_)(batch.CausalAttention(key_stream_, value_stream_, queries, keys, values).flatten(1));
  }

 private:
  at::Tensor Heads(const at::Tensor& projected, const std::optional<Norm>& norm) const {
    const at::Tensor heads = projected.contiguous().view({projected.size(0), -1, head_size_});
    return norm ? (*norm)(heads) : heads;
  }

  int head_size_;
  const Linear *query_, *key_, *value_, *output_;
  std::optional<Norm> query_norm_, key_norm_;
  int key_stream_, value_stream_;
};

// One MLP, or a router and its experts.
class FeedForward {
 public:
  FeedForward(const LlamaConfig& config, const Scope& scope, bool sparse)
      : normalize_(config.normalize_expert_weights) {
    if (!sparse) {
      mlp_ = AddMlp(config, scope, config.mlp_size);
      return;
    }
    Linear* router = scope.AddLinear("gate", config.experts, config.hidden_size, config.initializer_range);
    router->adaptable = false;
    router_ = router;
    moe_layer_ = scope.AddMoeLayer();
    std::vector<GatedMlp> experts(config.experts);
    for (int i = 0; i < config.experts; ++i) experts[i] = AddMlp(config, scope.Child("experts", i), config.expert_size);
    experts_ = scope.AddExperts(std::move(experts));
  }

  at::Tensor operator()(const at::Tensor& input, const Routing& routing) const {
    if (router_ == nullptr) return RunMlp(mlp_, input);
    const at::Tensor logits = (*router_)(input);
    const at::Tensor chosen = routing.Choose(moe_layer_, logits);
    const at::Tensor index = chosen.to(input.device());
    return RunExperts(*experts_, input, chosen,
                      normalize_ ? logits.gather(1, index).softmax(1) : logits.softmax(1).gather(1, index));
  }

 private:
  static GatedMlp AddMlp(const LlamaConfig& config, const Scope& scope, int size) {
    const float deviation = config.initializer_range;
    return {.gate = scope.AddLinear("gate_proj", size, config.hidden_size, deviation, config.mlp_bias),
            .up = scope.AddLinear("up_proj", size, config.hidden_size, deviation, config.mlp_bias),
            .down = scope.AddLinear("down_proj", config.hidden_size, size, deviation, config.mlp_bias)};
  }

  bool normalize_;
  const Linear* router_ = nullptr;
  int moe_layer_ = 0;
  GatedMlp mlp_;
  const ExpertGroup* experts_ = nullptr;
};

struct Layer {
  Norm attention_norm;
  Attention attention;
  Norm feed_forward_norm;
  FeedForward feed_forward;
};

class Llama final : public Architecture {
 public:
  Llama(const LlamaConfig& config, Weights& weights, ModelFacts& facts)
      : frequencies_(RopeFrequencies(config.rope, config.head_size)), amplitude_(config.rope.amplitude) {
    const Scope root(weights, facts), model = root.Child("model");
    const int hidden = config.hidden_size;
    embedding_ =
        model.AddParameter("embed_tokens.weight", {config.vocab_size, hidden}, {.deviation = config.initializer_range});
    for (int index = 0; index < config.layers; ++index) {
      const Scope scope = model.Child("layers", index);
      layers_.push_back({.attention_norm = scope.AddNorm("input_layernorm", hidden, config.norm_epsilon),
                         .attention = Attention(config, scope.Child("self_attn")),
                         .feed_forward_norm = scope.AddNorm("post_attention_layernorm", hidden, config.norm_epsilon),
                         .feed_forward = FeedForward(config, scope.Child("mlp"), config.sparse[index])});
    }
    norm_ = model.AddNorm("norm", hidden, config.norm_epsilon);
    head_ = config.tied_embeddings ? weights.Add(Linear{.name = "lm_head", .weight = embedding_})
                                   : root.AddLinear("lm_head", config.vocab_size, hidden, config.initializer_range);
    head_->adaptable = false;
  }

  at::Tensor Forward(TokenBatch& batch, Routing& routing) const override {
    at::Tensor hidden = Lookup(*embedding_, batch.layout().tokens);
    const Rotation rotation =
        MakeRotation(batch.layout().positions, frequencies_, /*adjacent_pairs=*/false, amplitude_, hidden.device());
    for (int index = 0; index < std::ssize(layers_); ++index) {
      const Layer& layer = layers_[index];
      hidden = batch.BeforeLayer(index, std::move(hidden));
      const auto compute = [&layer, &batch, rotation, routing](const Tensors& inputs) {
        const at::Tensor middle = inputs[0] + layer.attention(layer.attention_norm(inputs[0]), rotation, batch);
        return Tensors{middle + layer.feed_forward(layer.feed_forward_norm(middle), routing)};
      };
      const Tensors inputs = {hidden};
      const bool recompute = batch.training().recompute_layers;
      {
        const at::AutoGradMode mode(at::GradMode::is_enabled() && !recompute);
        hidden = compute(inputs)[0];
      }
      if (recompute) AttachRecomputation(inputs, {hidden}, compute);
    }
    return norm_(batch.BeforeLayer(std::ssize(layers_), std::move(hidden)));
  }

  const Linear& head() const override { return *head_; }

  // Old checkpoints store the rotary frequencies, and some store a tied head a second time.
  bool Ignores(std::string_view tensor) const override {
    return tensor.ends_with(".rotary_emb.inv_freq") || tensor == "lm_head.weight";
  }

 private:
  std::vector<float> frequencies_;
  float amplitude_;
  const Parameter* embedding_;
  std::vector<Layer> layers_;
  Norm norm_;
  Linear* head_;
};

}  // namespace

std::unique_ptr<Architecture> DeclareLlama(const LlamaConfig& config, Weights& weights, ModelFacts& facts) {
  facts.vocab_size = config.vocab_size;
  facts.hidden_size = config.hidden_size;
  facts.max_positions = config.max_positions;
  facts.layers = config.layers;
  facts.experts = config.experts;
  facts.experts_per_token = config.experts_per_token;
  return std::make_unique<Llama>(config, weights, facts);
}

}  // namespace baton
