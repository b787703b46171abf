#include "model/v41/backbone.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/softplus.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "base/status.h"
#include "model/kernels/hyper_connection.h"
#include "model/v41/attention.h"
#include "model/v41/engram.h"
#include "model/v41/ngram_hash.h"
#include "model/v41/projection.h"

namespace baton::v41 {
namespace {

// What a token carries from one sublayer to the next.
struct Residual {
  at::Tensor streams;  // [T, n, d]
  at::Tensor read;     // [T, n]: how the next sublayer mixes the streams into its input.
};

// The norm and hyper-connection around attention or the MoE.
class Sublayer {
 public:
  Sublayer(const Config& config, const Scope& layer, std::string_view name)
      : options_{config.streams, config.sinkhorn_iterations, config.mix_epsilon},
        norm_(layer.AddNorm(absl::StrCat(name, "_norm"), config.hidden_size, config.norm_epsilon)) {
    const int64_t n = config.streams, cells = n * (n + 2), width = n * config.hidden_size;
    // A fresh sublayer mostly leaves each stream in its place.
    std::vector<float> base(cells);
    for (int64_t i = 0; i < n; ++i) base[2 * n + i * n + i] = 4;
    const std::string prefix = absl::StrCat("hc_", name);
    projection_ =
        layer.AddParameter(prefix + "_fn", {cells, width}, {.deviation = 1 / std::sqrt(static_cast<float>(width))});
    base_ = layer.AddParameter(prefix + "_base", {cells}, {.values = std::move(base)});
    scale_ = layer.AddParameter(prefix + "_scale", {3}, {.mean = 0.01});
  }

  template <typename Function>
  Residual operator()(const Residual& in, const Function& function) const {
    const at::Tensor projected = Multiply(RmsNorm(in.streams.flatten(1), {}, norm_.epsilon), *projection_);
    const StreamMix mix = MixCoefficients(projected, scale_->value, base_->value, options_);
    const at::Tensor update = function(norm_(WeightedSum(in.streams, in.read)));
    return {.streams = UpdateStreams(in.streams, update, mix), .read = mix.pre};
  }

 private:
  MixOptions options_;
  Norm norm_;
  const Parameter *projection_, *base_, *scale_;
};

class Moe {
 public:
  Moe(const Config& config, const Scope& scope) : config_(&config), moe_layer_(scope.AddMoeLayer()) {
    Linear* router = AddProjection(scope, "gate", config.experts, config.hidden_size);
    router->adaptable = false;
    router_ = router;
    bias_ = scope.Steering().AddParameter("gate.bias", {config.experts}, {});
    for (int expert = 0; expert < config.experts; ++expert)
      experts_.push_back(AddExpert(scope.Child("experts", expert)));
    shared_ = AddExpert(scope.Child("shared_experts"));
  }

  at::Tensor operator()(const at::Tensor& input, Routing& routing) const {
    // Where softplus underflows, the root's slope would be infinite and the gradient NaN.
    const at::Tensor scores = at::softplus((*router_)(input).clamp_min(-80)).sqrt();
    const at::Tensor chosen = routing.Choose(moe_layer_, scores.detach() + bias_->value);
    at::Tensor weights = scores.gather(1, chosen.to(input.device()));
    if (config_->normalize_expert_weights) weights = weights / (weights.sum(1, /*keepdim=*/true) + 1e-20);
    return shared_(input).add(RunExperts(experts_, input, chosen, weights), config_->expert_weight_scale);
  }

 private:
  GatedMlp AddExpert(const Scope& scope) const {
    const int hidden = config_->hidden_size, size = config_->expert_size;
    return {.gate = AddProjection(scope, "w1", size, hidden),
            .up = AddProjection(scope, "w3", size, hidden),
            .down = AddProjection(scope, "w2", hidden, size, kOutputGain),
            .limit = config_->swiglu_limit};
  }

  const Config* config_;
  int moe_layer_;
  const Linear* router_;
  const Parameter* bias_;
  std::vector<GatedMlp> experts_;
  GatedMlp shared_;
};

struct Layer {
  std::optional<Engram> engram;
  Sublayer around_attention;
  Attention attention;
  Sublayer around_moe;
  Moe moe;
};

class Backbone final : public Architecture {
 public:
  Backbone(Config config, bool exact_kv, Weights& weights, ModelFacts& facts)
      : config_(std::move(config)),
        window_frequencies_(RopeFrequencies(config_.window_rope, config_.rope_size)),
        global_frequencies_(RopeFrequencies(config_.global_rope, config_.rope_size)) {
    const Scope root(weights, facts);
    embedding_ = root.AddParameter("embed.weight", {config_.vocab_size, config_.hidden_size}, {.deviation = 1});
    for (const LayerConfig& layer : config_.layers) {
      const Scope scope = root.Child("layers", static_cast<int>(layers_.size()));
      std::optional<Engram> engram;
      if (layer.engram >= 0) {
        engram.emplace(config_, config_.engram.layers[layer.engram], scope.Child("engram"));
        facts.engram_parameters += engram->table_size();
      }
      layers_.push_back({.engram = engram,
                         .around_attention = Sublayer(config_, scope, "attn"),
                         .attention = Attention(config_, layer, exact_kv, scope.Child("attn")),
                         .around_moe = Sublayer(config_, scope, "ffn"),
                         .moe = Moe(config_, scope.Child("ffn"))});
    }
    norm_ = root.AddNorm("norm", config_.hidden_size, config_.norm_epsilon);
    head_ = AddProjection(root, "head", config_.vocab_size, config_.hidden_size, kOutputGain);
    head_->adaptable = false;
  }

  at::Tensor Forward(TokenBatch& batch, Routing& routing) const override {
    Residual residual = Embed(batch.layout());
    const auto rotation_by = [&](const std::vector<float>& frequencies) {
      return MakeRotation(batch.layout().positions, frequencies, /*adjacent_pairs=*/true, 1, residual.streams.device());
    };
    const Rotation window_rotation = rotation_by(window_frequencies_),
                   global_rotation = rotation_by(global_frequencies_);
    GlobalState state;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Layer& layer = layers_[i];
      const Rotation& rotation = config_.layers[i].ratio > 0 ? global_rotation : window_rotation;
      if (layer.engram) residual.streams = (*layer.engram)(residual.streams, batch, vocabulary_);
      residual = layer.around_attention(
          residual, [&](const at::Tensor& input) { return layer.attention(input, rotation, batch, state); });
      residual = layer.around_moe(residual, [&](const at::Tensor& input) { return layer.moe(input, routing); });
    }
    return norm_(WeightedSum(residual.streams, residual.read));
  }

  const Linear& head() const override { return *head_; }

  // The draft stages, the vision tower, and what the backbone holds for images.
  bool Ignores(std::string_view tensor) const override {
    return tensor.starts_with("mtp.") || tensor.starts_with("vision.") || tensor.starts_with("aligner.") ||
           tensor.starts_with("image_") || tensor.ends_with(".bias_vl");
  }

  bool NeedsTokenizer() const override { return !config_.engram.layers.empty(); }

  absl::Status UseTokenizer(const Tokenizer& tokenizer) override {
    if (!NeedsTokenizer()) return absl::OkStatus();
    if (config_.engram.pad_token >= tokenizer.size()) return BadInput("it has no token with engram_pad_token_id");
    vocabulary_.ids = CompressVocabulary(tokenizer);
    vocabulary_.size = std::ranges::max(vocabulary_.ids) + 1;
    if (config_.engram.compressed_vocab_size.value_or(vocabulary_.size) != vocabulary_.size) {
      return BadInput("its tokens compress to ", vocabulary_.size, " Engram ids, but engram_compressed_vocab_size is ",
                      *config_.engram.compressed_vocab_size);
    }
    // The embedding may have spare rows, and a model can sample them.
    const int32_t pad = vocabulary_.ids[config_.engram.pad_token];
    vocabulary_.ids.resize(config_.vocab_size, pad);
    return absl::OkStatus();
  }

 private:
  Residual Embed(const BatchLayout& layout) const {
    const at::Tensor embedded = Lookup(*embedding_, layout.tokens);
    const at::Tensor read = embedded.new_zeros({layout.size(), config_.streams});
    read.select(1, 0).fill_(1);
    return {.streams = embedded.unsqueeze(1).expand({-1, config_.streams, -1}).contiguous(), .read = read};
  }

  const Config config_;
  std::vector<float> window_frequencies_, global_frequencies_;
  EngramVocabulary vocabulary_;
  const Parameter* embedding_;
  std::vector<Layer> layers_;
  Norm norm_;
  Linear* head_;
};

}  // namespace

std::unique_ptr<Architecture> DeclareBackbone(Config config, bool exact_kv, Weights& weights, ModelFacts& facts) {
  facts.vocab_size = config.vocab_size;
  facts.hidden_size = config.hidden_size;
  facts.max_positions = config.max_positions;
  facts.layers = static_cast<int>(config.layers.size());
  facts.experts = config.experts;
  facts.experts_per_token = config.experts_per_token;
  return std::make_unique<Backbone>(std::move(config), exact_kv, weights, facts);
}

}  // namespace baton::v41
