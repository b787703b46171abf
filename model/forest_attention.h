#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "model/kernels/custom_gradient.h"

namespace baton {

// Grouped-query attention in which each node of a forest sees itself and its ancestors. It works on blocks of
// consecutive nodes, and the backward pass computes their weights again, so its memory is linear in the nodes.
// It must be owned by a shared_ptr, since the graph keeps it alive.
class ForestAttention : public std::enable_shared_from_this<ForestAttention> {
 public:
  // `parents` lists the nodes in depth-first order, with -1 for a root. `options` are those of the queries.
  ForestAttention(std::span<const int32_t> parents, const at::TensorOptions& options);

  // Shapes as in TokenBatch::CausalAttention.
  at::Tensor Attend(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values) const;

 private:
  // In depth-first order, whatever a block's nodes see before the block is an ancestor of its first node.
  struct Block {
    int64_t first;
    int64_t size;
    // Added to the scores of the block's last keys, from the first that some node does not see: [size, 1, M].
    at::Tensor mask;
  };

  // A block's N keys: its first node's ancestors, then the block itself.
  class Keys;

  // `queries` is [KV heads, size * group, D], already scaled, and `keys` [KV heads, N, D].
  static at::Tensor Probabilities(const Block& block, const at::Tensor& queries, const at::Tensor& keys);

  Tensors Backward(const Tensors& saved, const at::Tensor& gradient) const;

  std::vector<int32_t> parents_;
  std::vector<int32_t> run_starts_;  // For each node, the first of the consecutive ancestors that lead up to it.
  std::vector<Block> blocks_;
};

}  // namespace baton
