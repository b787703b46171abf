#include "model/kernels/matmul/linear.h"

#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "base/allocator.h"
#include "model/kernels/custom_gradient.h"
#include "model/kernels/matmul/gemm.h"
#include "model/kernels/matmul/products.h"
#include "model/kernels/parallel_for.h"

namespace baton {
namespace {

// About 10 microseconds. Less is not worth waking a thread for.
constexpr int64_t kMultiplyAddsPerThread = int64_t{1} << 19;
// With fewer rows than this, a product takes as long as reading the weight.
constexpr int64_t kMemoryBoundRows = 16;

// A side of a matrix, cut at multiples of `unit` into at most `max_parts` nearly equal parts.
class Cuts {
 public:
  Cuts(int64_t size, int64_t unit, int64_t max_parts)
      : size_(size), unit_(unit), units_((size + unit - 1) / unit), parts_(std::min(units_, max_parts)) {}

  int64_t parts() const { return parts_; }
  int64_t first(int64_t part) const { return std::min(size_, units_ * part / parts_ * unit_); }
  int64_t size(int64_t part) const { return first(part + 1) - first(part); }

 private:
  int64_t size_;
  int64_t unit_;
  int64_t units_;
  int64_t parts_;
};

// Cuts rows and columns. Threads that share columns each pack the same part of b, so columns are cut by preference.
std::pair<Cuts, Cuts> CutForThreads(const OutputMatrix& c, int64_t threads) {
  if (c.rows > 2 * c.columns) {
    const Cuts rows(c.rows, kGemmRowUnit, threads);
    return {rows, Cuts(c.columns, kGemmColumnUnit, threads / rows.parts())};
  }
  const Cuts columns(c.columns, kGemmColumnUnit, threads);
  return {Cuts(c.rows, kGemmRowUnit, threads / columns.parts()), columns};
}

void ParallelGemm(const InputMatrix& a, const InputMatrix& b, const at::Tensor& output, bool accumulate) {
  const OutputMatrix c{output.mutable_data_ptr<float>(), a.rows, b.columns, b.columns, 1};
  const int64_t work = std::max(a.rows, kMemoryBoundRows) * a.columns * b.columns;
  const auto cuts = CutForThreads(c, std::clamp<int64_t>(work / kMultiplyAddsPerThread, 1, at::get_num_threads()));
  const Cuts& rows = cuts.first;
  const Cuts& columns = cuts.second;
  ParallelFor(rows.parts() * columns.parts(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t i = part / columns.parts();
      const int64_t j = part % columns.parts();
      Gemm(a.Rows(rows.first(i), rows.size(i)), b.Columns(columns.first(j), columns.size(j)),
           c.Rows(rows.first(i), rows.size(i)).Columns(columns.first(j), columns.size(j)), accumulate);
    }
  });
}

InputMatrix View(const at::Tensor& contiguous) {
  return {contiguous.const_data_ptr<float>(), contiguous.size(0), contiguous.size(1), contiguous.size(1), 1};
}

at::Tensor Product(const InputMatrix& a, const InputMatrix& b) {
  at::Tensor output = at::empty({a.rows, b.columns}, at::kFloat);
  PreferHugePages(output.mutable_data_ptr(), output.nbytes());
  ParallelGemm(a, b, output, /*accumulate=*/false);
  return output;
}

// Undefined if it was added to the gradient that `weight` holds.
at::Tensor WeightGradient(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& output_gradient) {
  const InputMatrix transposed = View(output_gradient).Transposed();
  if (!HoldsGradient(weight)) return Product(transposed, View(input));
  ParallelGemm(transposed, View(input), weight.grad(), /*accumulate=*/true);
  return {};
}

Tensors LinearBackward(const Tensors& saved, const Tensors& output_gradients) {
  const at::Tensor& input = saved[0];
  const at::Tensor& weight = saved[1];
  const at::Tensor& gradient = output_gradients[0];
  return {input.requires_grad() ? Product(View(gradient), View(weight)) : at::Tensor(),
          weight.requires_grad() ? WeightGradient(input, weight, gradient) : at::Tensor()};
}

bool FitsKernel(const at::Tensor& matrix) {
  return matrix.is_cpu() && matrix.scalar_type() == at::kFloat && matrix.dim() == 2 && matrix.numel() > 0;
}

}  // namespace

at::Tensor ApplyLinear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  if (!FitsKernel(input) || !FitsKernel(weight)) return at::linear(input, weight, bias);
  CHECK_EQ(input.size(1), weight.size(1));
  const Tensors operands = {input.contiguous(), weight.contiguous()};
  at::Tensor output = Product(View(operands[0]), View(operands[1]).Transposed());
  AttachGradient(operands, {output}, operands, LinearBackward);
  return bias.defined() ? output.add_(bias) : output;
}

at::Tensor ApplyLinear(const at::Tensor& input, const PackedMatrix& weight, int groups) {
  const int64_t in = weight.shape().columns, all_out = weight.shape().rows, out = all_out / groups;
  CHECK(!at::GradMode::is_enabled() || !input.requires_grad()) << "no gradient passes through a packed weight";
  CHECK_EQ(input.size(1), groups * in);
  const at::Tensor dense = input.contiguous();
  at::Tensor output = at::empty({input.size(0), all_out}, at::kFloat);
  PreferHugePages(output.mutable_data_ptr(), output.nbytes());
  const OutputMatrix result{output.mutable_data_ptr<float>(), input.size(0), all_out, all_out, 1};
  absl::InlinedVector<WeightProduct, 1> products;
  for (int group = 0; group < groups; ++group) {
    products.push_back({.input = View(dense).Columns(group * in, in),
                        .packed = &weight,
                        .first = group * out,
                        .output = result.Columns(group * out, out)});
  }
  RunProducts(products);
  return output;
}

}  // namespace baton
