#include "model/forest_attention.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "model/kernels/fused.h"
#include "model/kernels/matmul/gemm.h"

namespace baton {
namespace {

constexpr int64_t kBlockNodes = 64;

// a.bmm(b). In each matrix one stride is 1. On the CPU it uses our own product, which is faster than MKL's on AMD.
at::Tensor Products(const at::Tensor& a, const at::Tensor& b) {
  if (!HasFusedKernel(a)) return a.bmm(b);
  const auto matrix = [](const at::Tensor& batch, int64_t i) {
    return InputMatrix{In(batch) + i * batch.stride(0), batch.size(1), batch.size(2), batch.stride(1), batch.stride(2)};
  };
  const int64_t rows = a.size(1), columns = b.size(2);
  at::Tensor product = NewFloats({a.size(0), rows, columns});
  // There may be fewer matrices than threads, so the threads divide the rows of them all.
  ForRanges(a.size(0) * rows, a.size(2) * columns / 8, [&](int64_t begin, int64_t end) {
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min(end - begin, rows - begin % rows);
      Gemm(matrix(a, begin / rows).Rows(begin % rows, count), matrix(b, begin / rows),
           {Out(product) + begin * columns, count, columns, columns, 1}, /*accumulate=*/false);
    }
  });
  return product;
}

// Rows [first, first + size) of [T, heads, D], as [KV heads, size * group, D]: one matrix for each KV head.
at::Tensor ByKvHead(const at::Tensor& heads, int64_t first, int64_t size, int64_t kv_heads) {
  return heads.narrow(0, first, size).unflatten(1, {kv_heads, -1}).transpose(0, 1).flatten(1, 2);
}

// The inverse of ByKvHead, into those rows of `heads`.
void StoreByToken(const at::Tensor& grouped, int64_t first, int64_t size, const at::Tensor& heads) {
  heads.narrow(0, first, size)
      .unflatten(1, {grouped.size(0), -1})
      .copy_(grouped.unflatten(1, {size, -1}).transpose(0, 1));
}

}  // namespace

// They are found again at each use, since the lists of all blocks together would be quadratic in a sequence's length.
class ForestAttention::Keys {
 public:
  Keys(const ForestAttention& forest, const Block& block) {
    for (int64_t node = block.first, end = block.first + block.size; node >= 0; end = node + 1) {
      const int64_t start = forest.run_starts_[node];
      runs_.push_back({.first = start, .size = end - start});
      node = forest.parents_[start];
    }
    std::ranges::reverse(runs_);
  }

  // Their rows of [T, KV heads, D], as [KV heads, N, D].
  at::Tensor Gather(const at::Tensor& heads) const {
    Tensors parts;
    for (const Run& run : runs_) parts.push_back(heads.narrow(0, run.first, run.size));
    return (parts.size() == 1 ? parts[0] : at::cat(parts)).transpose(0, 1);
  }

  // Adds [KV heads, N, D] to their rows of `heads`.
  void Scatter(const at::Tensor& gathered, const at::Tensor& heads) const {
    int64_t done = 0;
    for (const Run& run : runs_) {
      heads.narrow(0, run.first, run.size).add_(gathered.narrow(1, done, run.size).transpose(0, 1));
      done += run.size;
    }
  }

 private:
  struct Run {
    int64_t first;
    int64_t size;
  };

  std::vector<Run> runs_;
};

ForestAttention::ForestAttention(std::span<const int32_t> parents, const at::TensorOptions& options)
    : parents_(parents.begin(), parents.end()), run_starts_(parents.size()) {
  for (int32_t node = 0; node < std::ssize(parents); ++node) {
    run_starts_[node] = node > 0 && parents[node] == node - 1 ? run_starts_[node - 1] : node;
  }

  // A node is seen by itself and the nodes after it, up to its last descendant.
  std::vector<int64_t> last_descendant(parents.size());
  std::iota(last_descendant.begin(), last_descendant.end(), 0);
  for (int64_t node = std::ssize(parents) - 1; node >= 0; --node) {
    if (parents[node] < 0) continue;
    last_descendant[parents[node]] = std::max(last_descendant[parents[node]], last_descendant[node]);
  }

  for (int64_t first = 0; first < std::ssize(parents); first += kBlockNodes) {
    const int64_t end = std::min<int64_t>(first + kBlockNodes, std::ssize(parents));
    // An earlier node is among these in one block at most: the one in which its descendants end.
    std::vector<int64_t> masked;
    for (int64_t node = parents[first]; node >= 0 && last_descendant[node] < end - 1; node = parents[node]) {
      masked.push_back(node);
    }
    std::ranges::reverse(masked);
    for (int64_t node = first; node < end; ++node) masked.push_back(node);

    std::vector<float> mask;
    for (int64_t node = first; node < end; ++node) {
      for (const int64_t key : masked) {
        mask.push_back(key <= node && node <= last_descendant[key] ? 0 : -std::numeric_limits<float>::infinity());
      }
    }
    blocks_.push_back({.first = first,
                       .size = end - first,
                       .mask = at::tensor(mask, at::kFloat).view({end - first, 1, -1}).to(options)});
  }
}

at::Tensor ForestAttention::Attend(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values) const {
  at::Tensor output = at::empty(queries.sizes(), queries.options());
  {
    const at::NoGradGuard no_grad;
    const double scale = 1 / std::sqrt(queries.size(2));
    for (const Block& block : blocks_) {
      const Keys seen(*this, block);
      const at::Tensor own = ByKvHead(queries, block.first, block.size, keys.size(1)).mul(scale);
      const at::Tensor weights = Probabilities(block, own, seen.Gather(keys));
      StoreByToken(Products(weights, seen.Gather(values)), block.first, block.size, output);
    }
  }
  const Tensors inputs = {queries, keys, values};
  AttachGradient(inputs, {output}, inputs, [self = shared_from_this()](const Tensors& saved, const Tensors& gradients) {
    return self->Backward(saved, gradients[0]);
  });
  return output;
}

at::Tensor ForestAttention::Probabilities(const Block& block, const at::Tensor& queries, const at::Tensor& keys) {
  const at::Tensor scores = Products(queries, keys.transpose(1, 2));
  scores.unflatten(1, {block.size, -1}).slice(3, -block.mask.size(2)).add_(block.mask);
  return scores.softmax(2);
}

Tensors ForestAttention::Backward(const Tensors& saved, const at::Tensor& gradient) const {
  const at::Tensor &queries = saved[0], &keys = saved[1], &values = saved[2];
  const at::Tensor dqueries = queries.new_empty(queries.sizes());
  const at::Tensor dkeys = keys.new_zeros(keys.sizes()), dvalues = values.new_zeros(values.sizes());
  const double scale = 1 / std::sqrt(queries.size(2));
  for (const Block& block : blocks_) {
    const Keys seen(*this, block);
    const at::Tensor own = ByKvHead(queries, block.first, block.size, keys.size(1)).mul(scale);
    const at::Tensor doutput = ByKvHead(gradient, block.first, block.size, keys.size(1));
    const at::Tensor seen_keys = seen.Gather(keys);
    const at::Tensor weights = Probabilities(block, own, seen_keys);
    const at::Tensor dweights = Products(doutput, seen.Gather(values).transpose(1, 2));
    const at::Tensor dscores = at::_softmax_backward_data(dweights, weights, 2, weights.scalar_type());
    StoreByToken(Products(dscores, seen_keys).mul_(scale), block.first, block.size, dqueries);
    seen.Scatter(Products(dscores.transpose(1, 2), own), dkeys);
    seen.Scatter(Products(weights.transpose(1, 2), doutput), dvalues);
  }
  return {dqueries, dkeys, dvalues};
}

}  // namespace baton
