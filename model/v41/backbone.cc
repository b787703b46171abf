#include "model/v41/backbone.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/status.h"
#include "model/v41/draft.h"
#include "model/v41/engram.h"
#include "model/v41/layer.h"
#include "model/v41/ngram_hash.h"
#include "model/v41/projection.h"
#include "model/v41/reach.h"
#include "model/vision/image_encoder.h"

namespace baton::v41 {
namespace {

at::Tensor InImageMask(const BatchLayout& layout, at::Device device) {
  if (std::ranges::none_of(layout.tokens, IsInImage)) return {};
  return IndexTensor(layout.tokens, device).lt(0).unsqueeze(1);
}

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
      std::optional<Engram>& engram = engrams_.emplace_back();
      if (layer.engram >= 0) {
        engram.emplace(config_, config_.engram.layers[layer.engram], scope.Child("engram"));
        facts.engram_parameters += engram->table_size();
      }
      layers_.emplace_back(config_, layer, config_.experts, scope.AddMoeLayer(), exact_kv, scope);
    }
    norm_ = root.AddNorm("norm", config_.hidden_size, config_.norm_epsilon);
    head_ = AddProjection(root, "head", config_.vocab_size, config_.hidden_size, kOutputGain);
    head_->adaptable = false;

    const size_t in_backbone = weights.parameters().size();
    DescribeReach(config_, weights, facts);
    if (config_.draft.stages > 0) draft_.emplace(config_, exact_kv, *embedding_, *head_, root);
    // Last, so that a seed gives the same weights for text with and without it.
    if (config_.vision) {
      encoder_.emplace(*config_.vision, config_.hidden_size, root);
      for (int i = 0; i < std::ssize(layers_); ++i) layers_[i].AddImageBias(root.Child("layers", i));
    }
    for (size_t i = in_backbone; i < weights.parameters().size(); ++i) {
      facts.side_parameters += weights.parameters()[i].size();
    }
  }

  at::Tensor Forward(TokenBatch& batch, Routing& routing) const override {
    Residual residual = Residual::Start(Embed(batch), config_.streams);
    const at::Device device = residual.streams.device();
    Pass pass = StartPass(batch, routing, device);
    const bool drafts = draft_ && batch.keeps_drafts();
    std::vector<at::Tensor> draft_targets;
    GlobalState state;
    for (int i = 0; i < std::ssize(layers_); ++i) {
      residual.streams = batch.BeforeLayer(i, std::move(residual.streams));
      if (engrams_[i]) residual.streams = (*engrams_[i])(residual.streams, *pass.batch, pass.in_image, vocabulary_);
      if (drafts && std::ranges::count(config_.draft.target_layers, i) > 0) {
        draft_targets.push_back(residual.streams.mean(1));
      }
      if (config_.layers[i].kv_source) layers_[i].Compress(residual, *pass.batch, state);
      if (const TokenBatch::Tail tail = batch.Decoder(); i == config_.decoder_layer && tail.batch != &batch) {
        if (tail.batch == nullptr) return residual.streams.new_empty({0, config_.hidden_size});
        for (at::Tensor& target : draft_targets) target = GatherRows(target, tail.rows);
        residual = {.streams = GatherRows(residual.streams, tail.rows), .read = GatherRows(residual.read, tail.rows)};
        if (state.pool.defined()) state.pool = GatherRows(state.pool, tail.rows);
        pass = StartPass(*tail.batch, routing.ForRows(tail.rows), device);
      }
      residual = layers_[i].Run(residual, pass, state);
    }
    residual.streams = batch.BeforeLayer(std::ssize(layers_), std::move(residual.streams));
    if (drafts) draft_->Observe(draft_targets, pass);
    return norm_(residual.Mixed());
  }

  const Linear& head() const override { return *head_; }
  const Drafter* drafter() const override { return draft_ ? &*draft_ : nullptr; }

  // What the configuration leaves out, and the draft stages' bias for images, which they never see.
  bool Ignores(std::string_view tensor) const override {
    if (tensor.starts_with("mtp.")) return !draft_ || tensor.ends_with(".bias_vl");
    return !encoder_ && (tensor.starts_with("vision.") || tensor.starts_with("aligner.") ||
                         tensor.starts_with("image_") || tensor.ends_with(".bias_vl"));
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
  at::Tensor Embed(TokenBatch& batch) const {
    std::vector<int32_t> tokens = batch.layout().tokens;
    if (std::ranges::none_of(tokens, IsInImage)) return Lookup(*embedding_, tokens);
    SpanInputs images = batch.EmbedImages([&](const ImagePatches& image) {
      return encoder_.value().EmbedSpan(image, batch.training().recompute_layers);
    });
    const int32_t count = static_cast<int32_t>(tokens.size());
    std::vector<int32_t> rows(count);  // In the tokens' embeddings, and then the spans.
    for (int32_t row = 0, next = 0; row < count; ++row) {
      rows[row] = IsInImage(tokens[row]) ? count + images.rows[next++] : row;
    }
    std::ranges::replace_if(tokens, IsInImage, 0);
    images.spans.insert(images.spans.begin(), Lookup(*embedding_, tokens));
    return GatherRows(at::cat(images.spans), rows);
  }

  Pass StartPass(TokenBatch& batch, const Routing& routing, at::Device device) const {
    const auto rotation_by = [&](const std::vector<float>& frequencies) {
      return MakeRotation(batch.layout().positions, frequencies, /*adjacent_pairs=*/true, 1, device);
    };
    return {.batch = &batch,
            .routing = routing,
            .window_rotation = rotation_by(window_frequencies_),
            .global_rotation = rotation_by(global_frequencies_),
            .in_image = InImageMask(batch.layout(), device)};
  }

  const Config config_;
  std::vector<float> window_frequencies_, global_frequencies_;
  EngramVocabulary vocabulary_;
  const Parameter* embedding_;
  std::vector<std::optional<Engram>> engrams_;  // Before each layer.
  std::vector<Layer> layers_;
  Norm norm_;
  Linear* head_;
  std::optional<DraftStages> draft_;
  std::optional<ImageEncoder> encoder_;
};

}  // namespace

std::unique_ptr<Architecture> DeclareBackbone(Config config, bool exact_kv, Weights& weights, ModelFacts& facts) {
  facts.vocab_size = config.vocab_size;
  facts.hidden_size = config.hidden_size;
  facts.max_positions = config.max_positions;
  facts.layers = static_cast<int>(config.layers.size());
  facts.experts = config.experts.count;
  facts.experts_per_token = config.experts.per_token;
  facts.draft_block = config.draft.block;
  if (config.vision) facts.vision = std::make_shared<const VisionConfig>(*config.vision);
  return std::make_unique<Backbone>(std::move(config), exact_kv, weights, facts);
}

}  // namespace baton::v41
