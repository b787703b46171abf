#include "model/vision/image_encoder.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "absl/log/check.h"
#include "model/kernels/custom_gradient.h"

namespace baton {
namespace {

constexpr float kNormEpsilon = 1e-6;

// Its random weights keep the scale of their input.
const Linear* AddLayer(const Scope& scope, std::string_view name, int64_t out, int64_t in, bool bias) {
  return scope.AddLinear(name, out, in, 1 / std::sqrt(static_cast<float>(in)), bias);
}

// The first half of a head's pairs turns with the patch's row, and the second with its column.
Rotation GridRotation(const VisionConfig& config, ImageGrid grid, at::Device device) {
  const int pairs_per_axis = config.hidden_size / config.heads / 4;
  std::vector<float> frequencies(pairs_per_axis);
  for (int i = 0; i < pairs_per_axis; ++i) frequencies[i] = std::pow(config.rope_theta, -1.0 * i / pairs_per_axis);
  std::vector<int32_t> coordinates;
  for (int patch = 0; patch < grid.size(); ++patch) {
    coordinates.insert(coordinates.end(), {patch / grid.columns, patch % grid.columns});
  }
  const Rotation by_axis = MakeRotation(coordinates, frequencies, /*adjacent_pairs=*/false, /*amplitude=*/1, device);
  return {.cos = by_axis.cos.view({grid.size(), -1}), .sin = by_axis.sin.view({grid.size(), -1})};
}

// Not at::gelu, whose last bits depend on where its threads' shares end.
at::Tensor Gelu(const at::Tensor& input) { return input.mul(0.5).mul(input.div(std::numbers::sqrt2).erf().add(1)); }

}  // namespace

ImageEncoder::ImageEncoder(const VisionConfig& config, int width, const Scope& root) : config_(config) {
  const Scope tower = root.Child("vision");
  const int64_t hidden = config.hidden_size, inner = config.intermediate_size;
  patch_embedding_ = AddLayer(tower, "patch_embed.proj", hidden, config.patch_values(), /*bias=*/true);
  for (int layer = 0; layer < config.layers; ++layer) {
    const Scope block = tower.Child("blocks", layer);
    blocks_.push_back({.attention_norm = block.AddNorm("norm1", hidden, kNormEpsilon),
                       .query_key_value = AddLayer(block, "attn.wqkv", 3 * hidden, hidden, /*bias=*/true),
                       .attention_out = AddLayer(block, "attn.wo", hidden, hidden, /*bias=*/true),
                       .mlp_norm = block.AddNorm("norm2", hidden, kNormEpsilon),
                       .gate_and_up = AddLayer(block, "mlp.w1", 2 * inner, hidden, /*bias=*/false),
                       .down = AddLayer(block, "mlp.w2", hidden, inner, /*bias=*/false)});
  }
  final_norm_ = tower.AddNorm("norm", hidden, kNormEpsilon);
  aligner_in_ = AddLayer(root, "aligner.w1", width, hidden * config.cell_size * config.cell_size, /*bias=*/true);
  aligner_out_ = AddLayer(root, "aligner.w2", width, width, /*bias=*/true);
  start_ = root.AddParameter("image_start", {width}, {.deviation = 1});
  newline_ = root.AddParameter("image_newline", {width}, {.deviation = 1});
  end_ = root.AddParameter("image_end", {width}, {.deviation = 1});
}

at::Tensor ImageEncoder::EmbedSpan(const ImagePatches& image, bool recompute) const {
  const ImageGrid cells = CellGrid(config_, image.grid);
  const at::Tensor rows = Align(RunTower(image, recompute), image.grid).view({cells.rows, cells.columns, -1});
  const at::Tensor lines = at::cat({rows, newline_->value.expand({cells.rows, 1, -1})}, 1);
  return at::cat({start_->value.unsqueeze(0), lines.flatten(0, 1), end_->value.unsqueeze(0)});
}

at::Tensor ImageEncoder::RunTower(const ImagePatches& image, bool recompute) const {
  CHECK(image.grid.rows > 0 && image.grid.columns > 0);
  CHECK_EQ(std::ssize(image.values), int64_t{image.grid.size()} * config_.patch_values());
  const at::Tensor patches = at::tensor(image.values).view({image.grid.size(), -1}).to(start_->value.options());
  const Rotation rotation = GridRotation(config_, image.grid, patches.device());
  at::Tensor state = (*patch_embedding_)(patches);
  for (const Block& block : blocks_) {
    const at::Tensor input = state;
    {
      const at::AutoGradMode mode(at::GradMode::is_enabled() && !recompute);
      state = RunBlock(block, input, rotation);
    }
    if (!recompute) continue;
    AttachRecomputation({input}, {state}, [this, &block, rotation](const Tensors& inputs) {
      return Tensors{RunBlock(block, inputs[0], rotation)};
    });
  }
  return final_norm_(state);
}

at::Tensor ImageEncoder::RunBlock(const Block& block, const at::Tensor& input, const Rotation& rotation) const {
  const at::Tensor middle = input.add(Attend(block, block.attention_norm(input), rotation));
  const std::vector<at::Tensor> halves = (*block.gate_and_up)(block.mlp_norm(middle)).chunk(2, 1);
  return middle.add((*block.down)(SwiGlu(halves[0], halves[1], std::numeric_limits<float>::infinity())));
}

at::Tensor ImageEncoder::Attend(const Block& block, const at::Tensor& input, const Rotation& rotation) const {
  const int64_t patches = input.size(0);
  const std::vector<at::Tensor> parts = (*block.query_key_value)(input).view({patches, 3, config_.heads, -1}).unbind(1);
  // ATen's fused attention needs four dimensions. With three it would hold every score.
  const auto by_head = [](const at::Tensor& part) { return part.transpose(0, 1).unsqueeze(0); };
  const at::Tensor mixed = at::scaled_dot_product_attention(by_head(Rotate(parts[0], rotation)),
                                                            by_head(Rotate(parts[1], rotation)), by_head(parts[2]));
  return (*block.attention_out)(mixed.transpose(1, 2).reshape({patches, -1}));
}

at::Tensor ImageEncoder::Align(const at::Tensor& features, ImageGrid grid) const {
  const ImageGrid cells = CellGrid(config_, grid);
  const int64_t side = config_.cell_size;
  const at::Tensor padded =
      at::constant_pad_nd(features.view({grid.rows, grid.columns, -1}),
                          {0, 0, 0, cells.columns * side - grid.columns, 0, cells.rows * side - grid.rows});
  // A cell's vector is ordered by channel, then y, then x.
  const at::Tensor by_cell =
      padded.view({cells.rows, side, cells.columns, side, -1}).permute({0, 2, 4, 1, 3}).reshape({cells.size(), -1});
  return (*aligner_out_)(Gelu((*aligner_in_)(by_cell)));
}

}  // namespace baton
