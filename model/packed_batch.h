// Whole sequences in one differentiable batch, in which a common prefix is computed once.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "model/facts.h"
#include "model/token_batch.h"

namespace baton {

struct PackedImage {
  int32_t position = 0;  // Of its span's first token.
  const ImagePatches* patches = nullptr;
};

struct PackedSequence {
  std::span<const int32_t> tokens;  // Not empty.
  // Experts to replay, [positions, MoE layers, experts per token] from position 0. It may be empty or cover only some
  // of the tokens; the others choose freely.
  std::span<const int32_t> routing;
  // In order, one for each span that is marked in `tokens`. Those with the same `patches` are embedded once.
  std::span<const PackedImage> images;
};

class ForestAttention;

// The sequences form a prefix forest, with a row for each node. Two sequences share a row as long as their tokens, and
// so their images, and their routing agree. Values and gradients equal those of separate sequences, up to the order of
// summation. One batch may serve several forward passes. The backward pass needs it only where TrainingOptions says so.
class PackedBatch final : public TokenBatch {
 public:
  // `sequences` is not empty. Its spans are not kept, but the images' patches must outlive the forward passes.
  PackedBatch(const ModelFacts& facts, std::span<const PackedSequence> sequences);

  // For each position of `sequences[sequence]`, its row in the batch.
  const std::vector<int32_t>& rows(int64_t sequence) const { return rows_[sequence]; }

  // The `replay` argument of Model::Forward. Undefined if no sequence has routing.
  const at::Tensor& routing() const { return routing_; }

  void set_training(const TrainingOptions& options) { training_ = options; }

  const BatchLayout& layout() const override { return layout_; }
  TrainingOptions training() const override { return training_; }
  int32_t TokenBefore(int64_t row, int distance) const override;
  SpanInputs EmbedImages(const SpanEmbedder& embed) override;
  PagedRows Append(int stream, const at::Tensor& entries) override;
  SelectedRows AppendToWindow(int stream, const at::Tensor& entries) override;
  at::Tensor CausalAttention(int key_stream, int value_stream, const at::Tensor& queries, const at::Tensor& keys,
                             const at::Tensor& values) override;

 private:
  struct ImageRow {
    const ImagePatches* patches;
    int32_t offset;  // In its span.
  };

  at::Tensor Round(int stream, const at::Tensor& entries) const;
  at::Tensor PageTable(int tokens_per_entry) const;
  at::Tensor WindowRows(int window) const;

  std::vector<StreamSpec> streams_;
  BatchLayout layout_;
  std::vector<int32_t> parents_;  // -1 for a root. Rows are in depth-first order.
  std::vector<std::vector<int32_t>> rows_;
  std::vector<ImageRow> image_rows_;  // For the rows that are in images.
  at::Tensor routing_;
  std::map<int, at::Tensor> page_tables_;  // By tokens per entry.
  std::map<int, at::Tensor> window_rows_;  // By window.
  TrainingOptions training_;
  std::shared_ptr<const ForestAttention> attention_;
};

}  // namespace baton
