// A layer of the backbone or of a draft stage: attention and then the MoE, each inside a hyper-connection.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "model/kernels/hyper_connection.h"
#include "model/layers.h"
#include "model/routing.h"
#include "model/v41/attention.h"
#include "model/v41/config.h"
#include "model/v41/moe.h"

namespace baton::v41 {

// What a token carries from one sublayer to the next.
struct Residual {
  at::Tensor streams;  // [T, n, d]
  at::Tensor read;     // [T, n]: how the next sublayer mixes the streams into its input.

  // From the tokens' embeddings, [T, d].
  static Residual Start(const at::Tensor& embedded, int streams);

  at::Tensor Mixed() const { return WeightedSum(streams, read); }
};

// The norm and hyper-connection around attention or the MoE.
class Sublayer {
 public:
  Sublayer(const Config& config, const Scope& layer, std::string_view name);

  at::Tensor Input(const Residual& in) const { return norm_(in.Mixed()); }

  // `update` is what the sublayer's function made of Input(in).
  Residual Output(const Residual& in, const at::Tensor& update) const;

 private:
  MixOptions options_;
  Norm norm_;
  const Parameter *projection_, *base_, *scale_;
};

// The tokens that a layer works on.
struct Pass {
  TokenBatch* batch;
  Routing routing;
  Rotation window_rotation;  // For layers without a ratio.
  Rotation global_rotation;
  at::Tensor in_image;  // [T, 1], bool. Undefined if no token is in an image.
};

class Layer {
 public:
  // `config` must outlive it.
  Layer(const Config& config, const LayerConfig& layer, const ExpertsConfig& experts, int moe_layer, bool exact_kv,
        const Scope& scope);

  void AddImageBias(const Scope& scope) { moe_.AddImageBias(scope.Child("ffn")); }

  // For a KV source: stores the global entries that the batch completes. It comes before Run, which may then be for
  // fewer tokens.
  void Compress(const Residual& in, TokenBatch& batch, GlobalState& state) const;

  Residual Run(const Residual& in, const Pass& pass, GlobalState& state) const;

  const Attention& attention() const { return attention_; }

 private:
  Residual Compute(const Residual& in, const Pass& pass, GlobalState& state, Selecting selecting) const;

  bool global_;
  Sublayer around_attention_;
  Attention attention_;
  Sublayer around_moe_;
  Moe moe_;
};

}  // namespace baton::v41
