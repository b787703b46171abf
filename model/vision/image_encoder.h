// From an image's patches to the embeddings of its span of tokens: the vision tower, then the aligner.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "model/image/patches.h"
#include "model/layers.h"

namespace baton {

// Every call takes one whole image, so a result never depends on the rest of a batch. Patches attend to each other in
// both directions, so no part of a span can be computed alone: a prefill in chunks should embed once and keep the rows.
//
// Calls are differentiable in the parameters, and may run on several threads at once. Time is quadratic in the number
// of patches; memory is linear wherever ATen has fused attention, as on the CPU.
class ImageEncoder {
 public:
  // Declares "vision.*", "aligner.*", "image_start", "image_newline" and "image_end" in `root`, the checkpoint's top
  // scope. With root.Steering() they are never trained and take no adapters. `width` is the backbone's hidden size.
  ImageEncoder(const VisionConfig& config, int width, const Scope& root);

  // [SpanTokens(config, image.grid), width], on the parameters' device: the start, each row of cells followed by a
  // newline, and the end. The rows take the place of the token embeddings of the span. `recompute` is
  // TrainingOptions::recompute_layers.
  at::Tensor EmbedSpan(const ImagePatches& image, bool recompute) const;

 private:
  struct Block {
    Norm attention_norm;
    const Linear* query_key_value;
    const Linear* attention_out;
    Norm mlp_norm;
    const Linear* gate_and_up;
    const Linear* down;
  };

  // [patches, config.hidden_size]. `image` must have at least one patch, of this configuration's size.
  at::Tensor RunTower(const ImagePatches& image, bool recompute) const;
  at::Tensor RunBlock(const Block& block, const at::Tensor& input, const Rotation& rotation) const;
  at::Tensor Attend(const Block& block, const at::Tensor& input, const Rotation& rotation) const;

  // From the tower's output for a grid of patches: [cells, width], row by row.
  at::Tensor Align(const at::Tensor& features, ImageGrid grid) const;

  VisionConfig config_;
  const Linear* patch_embedding_;
  std::vector<Block> blocks_;
  Norm final_norm_;
  const Linear *aligner_in_, *aligner_out_;
  const Parameter *start_, *newline_, *end_;
};

}  // namespace baton
