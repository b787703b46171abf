#include "model/v41/layer.h"

#include <ATen/core/grad_mode.h>

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "model/kernels/custom_gradient.h"

namespace baton::v41 {

Residual Residual::Start(const at::Tensor& embedded, int streams) {
  const at::Tensor read = embedded.new_zeros({embedded.size(0), streams});
  read.select(1, 0).fill_(1);
  return {.streams = embedded.unsqueeze(1).expand({-1, streams, -1}).contiguous(), .read = read};
}

Sublayer::Sublayer(const Config& config, const Scope& layer, std::string_view name)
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

Residual Sublayer::Output(const Residual& in, const at::Tensor& update) const {
  const at::Tensor projected = Multiply(RmsNorm(in.streams.flatten(1), {}, norm_.epsilon), *projection_);
  const StreamMix mix = MixCoefficients(projected, scale_->value, base_->value, options_);
  return {.streams = UpdateStreams(in.streams, update, mix), .read = mix.pre};
}

Layer::Layer(const Config& config, const LayerConfig& layer, const ExpertsConfig& experts, int moe_layer, bool exact_kv,
             const Scope& scope)
    : global_(layer.ratio > 0),
      around_attention_(config, scope, "attn"),
      attention_(config, layer, exact_kv, scope.Child("attn")),
      around_moe_(config, scope, "ffn"),
      moe_(config, experts, moe_layer, scope.Child("ffn")) {}

void Layer::Compress(const Residual& in, TokenBatch& batch, GlobalState& state) const {
  attention_.compressor().Append(around_attention_.Input(in), batch, state);
}

Residual Layer::Run(const Residual& in, const Pass& pass, GlobalState& state) const {
  if (!pass.batch->training().recompute_layers) return Compute(in, pass, state, Selecting::kAfresh);
  Residual out = [&] {
    const at::NoGradGuard no_grad;
    return Compute(in, pass, state, Selecting::kAfresh);
  }();
  AttachRecomputation(
      {in.streams, in.read, state.entries.table, state.index_keys.table}, {out.streams, out.read},
      [this, pass, kept = GlobalState{state.entries, state.index_keys, state.selection}](const Tensors& inputs) {
        GlobalState again = kept;
        again.entries.table = inputs[2];
        again.index_keys.table = inputs[3];
        const Residual result = Compute({inputs[0], inputs[1]}, pass, again, Selecting::kAsBefore);
        return Tensors{result.streams, result.read};
      });
  return out;
}

Residual Layer::Compute(const Residual& in, const Pass& pass, GlobalState& state, Selecting selecting) const {
  const Rotation& rotation = global_ ? pass.global_rotation : pass.window_rotation;
  const Residual middle =
      around_attention_.Output(in, attention_(around_attention_.Input(in), rotation, *pass.batch, state, selecting));
  return around_moe_.Output(middle, moe_(around_moe_.Input(middle), pass.routing, pass.in_image));
}

}  // namespace baton::v41
