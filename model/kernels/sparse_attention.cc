#include "model/kernels/sparse_attention.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "model/kernels/custom_gradient.h"
#include "model/kernels/device_kernels.h"
#include "model/kernels/fused.h"
#include "model/kernels/highway_targets.h"
#include "model/kernels/twins.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/sparse_attention.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "model/kernels/packed_rows-inl.h"
#include "model/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {

// The vectors that one token attends to: pointers into the tables, or to packed rows that it has unpacked.
class RowList {
 public:
  RowList(const std::vector<SelectedRows>& sources, int64_t size) : size_(size) {
    for (const SelectedRows& source : sources) {
      tables_.push_back({RowReader(source.table.const_data_ptr(), source.format, size),
                         source.rows.const_data_ptr<int32_t>(), source.rows.size(1)});
      rows_.resize(rows_.size() + source.rows.size(1));
    }
    room_ = std::make_unique_for_overwrite<float[]>(rows_.size() * size);
  }

  void Select(int64_t token) {
    count_ = 0;
    for (const Table& table : tables_) {
      for (int64_t i = token * table.selected; i < (token + 1) * table.selected; ++i) {
        if (table.rows[i] < 0) continue;
        rows_[count_] = table.reader.Read(table.rows[i], room_.get() + count_ * size_);
        ++count_;
      }
    }
  }

  int64_t count() const { return count_; }
  int64_t capacity() const { return std::ssize(rows_); }
  const float* operator()(int64_t i) const { return rows_[i]; }

 private:
  struct Table {
    RowReader reader;
    const int32_t* rows;
    int64_t selected;
  };

  int64_t size_;
  std::vector<Table> tables_;
  std::vector<const float*> rows_;
  std::unique_ptr<float[]> room_;
  int64_t count_ = 0;
};

// out[h * out_stride + i] = scale * (head h of x . rows(i)). The heads and four rows share their loads, and the rows
// the sums across lanes.
template <int kHeads>
void DotRows(const float* x, const RowList& rows, int64_t size, float scale, float* out, int64_t out_stride = 0) {
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; i + 4 <= rows.count(); i += 4) {
    const float* four_rows[4] = {rows(i), rows(i + 1), rows(i + 2), rows(i + 3)};
    Vector dots[4 * kHeads];
    HWY_UNROLL(12) for (Vector& dot : dots) dot = Splat(0);
    ForSlices(size, [&](auto slice) HWY_ATTR {
      HWY_UNROLL(12) for (int j = 0; j < 4 * kHeads; ++j) {
        Vector& dot = dots[j % kHeads * 4 + j / kHeads];
        dot = hn::MulAdd(slice.Load(x + j % kHeads * size), slice.Load(four_rows[j / kHeads]), dot);
      }
    });
    const auto fold = [](Vector low, Vector high) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(Floats(), low, high), hn::InterleaveUpper(Floats(), low, high));
    };
    HWY_UNROLL(3) for (int h = 0; h < kHeads; ++h) {
      // Each block of four lanes holds a part of each row's sum.
      Vector sums = fold(fold(dots[4 * h], dots[4 * h + 2]), fold(dots[4 * h + 1], dots[4 * h + 3]));
      for (int64_t half = Width() / 2; half >= 4; half /= 2)
        sums = hn::Add(sums, hn::SlideDownLanes(Floats(), sums, half));
      const hn::FixedTag<float, 4> four;
      hn::StoreU(hn::ResizeBitCast(four, hn::Mul(sums, Splat(scale))), four, out + h * out_stride + i);
    }
  }
#endif
  for (; i < rows.count(); ++i) {
    for (int h = 0; h < kHeads; ++h) out[h * out_stride + i] = scale * Dot(x + h * size, rows(i), size);
  }
}

// Turns `count` scores into their softmax beside the sink, whose share follows them. One more vector is overwritten.
void Softmax(float* weights, int64_t count, float sink) {
  weights[count] = sink;
  hn::StoreU(Splat(-1e30F), Floats(), weights + count + 1);
  Vector peak = Splat(sink), total = Splat(0);
  for (int64_t i = 0; i <= count; i += Width()) peak = hn::Max(peak, hn::LoadU(Floats(), weights + i));
  peak = hn::MaxOfLanes(Floats(), peak);
  for (int64_t i = 0; i <= count; i += Width()) {
    const Vector weight = ExpOfNegative(hn::Sub(hn::LoadU(Floats(), weights + i), peak));
    total = hn::Add(total, weight);
    hn::StoreU(weight, Floats(), weights + i);
  }
  const Vector factor = hn::Div(Splat(1), hn::SumOfLanes(Floats(), total));
  for (int64_t i = 0; i <= count; i += Width()) {
    hn::StoreU(hn::Mul(hn::LoadU(Floats(), weights + i), factor), Floats(), weights + i);
  }
}

// `weights` is room for kHeads lists of `stride` floats.
template <int kHeads>
void AttendHeads(const float* queries, const float* sinks, const RowList& rows, int64_t size, float* weights,
                 int64_t stride, float* out) {
  DotRows<kHeads>(queries, rows, size, 1 / std::sqrt(static_cast<float>(size)), weights, stride);
  for (int h = 0; h < kHeads; ++h) Softmax(weights + h * stride, rows.count(), sinks[h]);
  int64_t done = 0;
  for (; done + 4 * Width() <= size; done += 4 * Width()) {
    Vector sums[4 * kHeads];
    HWY_UNROLL(12) for (Vector& sum : sums) sum = Splat(0);
    for (int64_t i = 0; i < rows.count(); ++i) {
      HWY_UNROLL(12) for (int j = 0; j < 4 * kHeads; ++j) {
        sums[j] = hn::MulAdd(Splat(weights[j % kHeads * stride + i]),
                             hn::LoadU(Floats(), rows(i) + done + j / kHeads * Width()), sums[j]);
      }
    }
    HWY_UNROLL(12) for (int j = 0; j < 4 * kHeads; ++j) {
      hn::StoreU(sums[j], Floats(), out + j % kHeads * size + done + j / kHeads * Width());
    }
  }
  for (int h = 0; h < kHeads && done < size; ++h) {
    CombineRows(
        weights + h * stride, 1, rows.count(), [&](int64_t i) { return rows(i) + done; }, size - done,
        out + h * size + done);
  }
}

void AttendTokens(const at::Tensor& queries, const float* sinks, const std::vector<SelectedRows>& sources, float* out,
                  int64_t begin, int64_t end) {
  const int64_t heads = queries.size(1), size = queries.size(2);
  const float* q = In(queries);
  RowList rows(sources, size);
  const int64_t stride = rows.capacity() + 1 + Width();
  std::vector<float> weights(2 * stride);
  for (int64_t t = begin; t < end; ++t) {
    rows.Select(t);
    for (int64_t h = 0; h < heads; h += 2) {
      const int64_t first = (t * heads + h) * size;
      (h + 1 < heads ? AttendHeads<2> : AttendHeads<1>)(q + first, sinks + h, rows, size, weights.data(), stride,
                                                        out + first);
    }
  }
}

// `results` is the gradients of the queries and of each token's sinks, then shares [T, 2 heads, capacity]: how much of
// each head's output gradient, and of each head's query, flows to each of the token's rows.
void AttendTokensBackward(const at::Tensor& queries, const float* sinks, const std::vector<SelectedRows>& sources,
                          const float* dout, const Tensors& results, int64_t begin, int64_t end) {
  const int64_t heads = queries.size(1), size = queries.size(2);
  const float* q = In(queries);
  float *dq = Out(results[0]), *dsinks = Out(results[1]), *shares = Out(results[2]);
  const Vector scale = Splat(1 / std::sqrt(static_cast<float>(size)));
  RowList rows(sources, size);
  std::vector<float> weights(rows.capacity() + 1 + Width());
  for (int64_t t = begin; t < end; ++t) {
    rows.Select(t);
    for (int64_t h = 0, head = t * heads; h < heads; ++h, ++head) {
      DotRows<1>(q + head * size, rows, size, hn::GetLane(scale), weights.data());
      Softmax(weights.data(), rows.count(), sinks[h]);
      std::copy_n(weights.data(), rows.count(), shares + (2 * t * heads + h) * rows.capacity());
      float* dscores = shares + ((2 * t + 1) * heads + h) * rows.capacity();
      DotRows<1>(dout + head * size, rows, size, 1, dscores);
      const float mean = Dot(weights.data(), dscores, rows.count());
      ForSlices(rows.count(), [&](auto slice) HWY_ATTR {
        const Vector centred = hn::Sub(slice.Load(dscores), Splat(mean));
        slice.Store(hn::Mul(hn::Mul(centred, slice.Load(weights.data())), scale), dscores);
      });
      dsinks[head] = -weights[rows.count()] * mean;
      CombineRows(dscores, 1, rows.count(), rows, size, dq + head * size);
    }
  }
}

// Adds the columns [first, first + columns) of every token's contribution to the tables of `gradients`.
void ScatterColumns(const at::Tensor& queries, const float* dout, const float* shares,
                    const std::vector<SelectedRows>& gradients, int64_t first, int64_t columns) {
  const int64_t tokens = queries.size(0), heads = queries.size(1), size = queries.size(2);
  const float* q = In(queries);
  RowList rows(gradients, size);
  std::vector<const float*> terms(2 * heads);
  std::vector<float> sum(columns);
  for (int64_t t = 0; t < tokens; ++t) {
    rows.Select(t);
    for (int64_t h = 0; h < heads; ++h) {
      terms[h] = dout + (t * heads + h) * size + first;
      terms[heads + h] = q + (t * heads + h) * size + first;
    }
    for (int64_t i = 0; i < rows.count(); ++i) {
      CombineRows(
          shares + 2 * t * heads * rows.capacity() + i, rows.capacity(), 2 * heads,
          [&](int64_t term) { return terms[term]; }, columns, sum.data());
      float* row = const_cast<float*>(rows(i)) + first;
      ForSlices(columns,
                [&](auto slice) HWY_ATTR { slice.Store(hn::Add(slice.Load(row), slice.Load(sum.data())), row); });
    }
  }
}

}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {

HWY_EXPORT(AttendTokens);
HWY_EXPORT(AttendTokensBackward);
HWY_EXPORT(ScatterColumns);

namespace {

int64_t Capacity(const std::vector<SelectedRows>& sources) {
  int64_t capacity = 0;
  for (const SelectedRows& source : sources) capacity += source.rows.size(1);
  return capacity;
}

// `saved` is the queries, the sinks, and each source's table and rows.
Tensors SparseAttentionBackward(const Tensors& saved, const Tensors& gradients) {
  const at::Tensor& queries = saved[0];
  const int64_t tokens = queries.size(0), heads = queries.size(1), size = queries.size(2);
  std::vector<SelectedRows> sources, dsources;
  for (size_t i = 2; i < saved.size(); i += 2) {
    sources.push_back({.table = saved[i], .rows = saved[i + 1]});
    dsources.push_back({.table = NewFloats(saved[i].sizes()).zero_(), .rows = saved[i + 1]});
  }
  const int64_t capacity = Capacity(sources);
  const Tensors partial = {NewFloats(queries.sizes()), NewFloats({tokens, heads}),
                           NewFloats({tokens, 2 * heads, capacity})};
  ForRanges(tokens, heads * capacity * size, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(AttendTokensBackward)(queries, In(saved[1]), sources, In(gradients[0]), partial, begin, end);
  });
  // Many tokens add to one row, so the threads divide the columns instead.
  constexpr int64_t kColumns = 64;
  ForRanges((size + kColumns - 1) / kColumns, tokens * heads * capacity * kColumns, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(ScatterColumns)(queries, In(gradients[0]), In(partial[2]), dsources, begin * kColumns,
                                         std::min(end * kColumns, size) - begin * kColumns);
  });
  Tensors results = {partial[0], partial[1].sum(0)};
  for (const SelectedRows& source : dsources) results.push_back(source.table);
  return results;
}

}  // namespace

at::Tensor SparseAttention(const at::Tensor& queries, const at::Tensor& sinks,
                           const std::vector<SelectedRows>& sources) {
  if (const auto& kernel = KernelsFor(queries).sparse_attention; kernel && !at::GradMode::is_enabled()) {
    return kernel(queries, sinks, sources);
  }
  if (!HasFusedKernel(queries)) return twin::SparseAttention(queries, sinks, sources);
  Tensors inputs = {queries.contiguous(), sinks.contiguous()};
  Tensors saved = inputs;
  std::vector<SelectedRows> dense = sources;
  for (SelectedRows& source : dense) {
    source.table = source.table.contiguous();
    inputs.push_back(source.table);
    saved.insert(saved.end(), {source.table, source.rows});
  }
  at::Tensor output = NewFloats(queries.sizes());
  ForRanges(output.size(0), output.stride(0) * Capacity(dense), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(AttendTokens)(inputs[0], In(inputs[1]), dense, Out(output), begin, end);
  });
  AttachGradient(inputs, {output}, saved, SparseAttentionBackward);
  return output;
}

}  // namespace baton
#endif
