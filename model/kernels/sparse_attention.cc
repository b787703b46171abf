#include "model/kernels/sparse_attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "model/kernels/custom_gradient.h"
#include "model/kernels/fused.h"
#include "model/kernels/highway_targets.h"
#include "model/kernels/twins.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/sparse_attention.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "model/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {

// The vectors that one token attends to, as pointers into the tables.
template <typename Float>
class RowList {
 public:
  explicit RowList(const std::vector<SelectedRows>& sources) : size_(sources[0].table.size(1)) {
    for (const SelectedRows& source : sources) {
      tables_.push_back(
          {static_cast<Float*>(source.table.data_ptr()), source.rows.const_data_ptr<int32_t>(), source.rows.size(1)});
      rows_.resize(rows_.size() + source.rows.size(1));
    }
  }

  void Select(int64_t token) {
    Float** next = rows_.data();
    for (const Table& table : tables_) {
      for (int64_t i = token * table.selected; i < (token + 1) * table.selected; ++i) {
        if (table.rows[i] >= 0) *next++ = table.data + table.rows[i] * size_;
      }
    }
    count_ = next - rows_.data();
  }

  int64_t count() const { return count_; }
  int64_t capacity() const { return std::ssize(rows_); }
  Float* operator()(int64_t i) const { return rows_[i]; }

 private:
  struct Table {
    Float* data;
    const int32_t* rows;
    int64_t selected;
  };

  int64_t size_;
  std::vector<Table> tables_;
  std::vector<Float*> rows_;
  int64_t count_ = 0;
};

// out[i] = scale * (x . rows(i)). Four rows at a time share the loads of x and the sums across lanes.
void DotRows(const float* x, const RowList<const float>& rows, int64_t size, float scale, float* out) {
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; i + 4 <= rows.count(); i += 4) {
    const float *first = rows(i), *second = rows(i + 1), *third = rows(i + 2), *fourth = rows(i + 3);
    Vector a = Splat(0), b = a, c = a, d = a;
    ForSlices(size, [&](auto slice) HWY_ATTR {
      const Vector values = slice.Load(x);
      a = hn::MulAdd(values, slice.Load(first), a);
      b = hn::MulAdd(values, slice.Load(second), b);
      c = hn::MulAdd(values, slice.Load(third), c);
      d = hn::MulAdd(values, slice.Load(fourth), d);
    });
    const auto fold = [](Vector low, Vector high) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(Floats(), low, high), hn::InterleaveUpper(Floats(), low, high));
    };
    Vector sums = fold(fold(a, c), fold(b, d));  // Each block of four lanes holds a part of a, b, c and d.
    for (int64_t half = Width() / 2; half >= 4; half /= 2)
      sums = hn::Add(sums, hn::SlideDownLanes(Floats(), sums, half));
    const hn::FixedTag<float, 4> four;
    hn::StoreU(hn::ResizeBitCast(four, hn::Mul(sums, Splat(scale))), four, out + i);
  }
#endif
  for (; i < rows.count(); ++i) out[i] = scale * Dot(x, rows(i), size);
}

// Fills weights[0..count] with one head's softmax. The last is the sink's. There is room for one more vector after it.
void AttentionWeights(const float* query, float sink, const RowList<const float>& rows, int64_t size, float* weights) {
  DotRows(query, rows, size, 1 / std::sqrt(static_cast<float>(size)), weights);
  weights[rows.count()] = sink;
  hn::StoreU(Splat(-1e30F), Floats(), weights + rows.count() + 1);
  Vector peak = Splat(sink), total = Splat(0);
  for (int64_t i = 0; i <= rows.count(); i += Width()) peak = hn::Max(peak, hn::LoadU(Floats(), weights + i));
  peak = hn::MaxOfLanes(Floats(), peak);
  for (int64_t i = 0; i <= rows.count(); i += Width()) {
    const Vector weight = ExpOfNegative(hn::Sub(hn::LoadU(Floats(), weights + i), peak));
    total = hn::Add(total, weight);
    hn::StoreU(weight, Floats(), weights + i);
  }
  const Vector factor = hn::Div(Splat(1), hn::SumOfLanes(Floats(), total));
  for (int64_t i = 0; i <= rows.count(); i += Width()) {
    hn::StoreU(hn::Mul(hn::LoadU(Floats(), weights + i), factor), Floats(), weights + i);
  }
}

void AttendTokens(const at::Tensor& queries, const float* sinks, const std::vector<SelectedRows>& sources, float* out,
                  int64_t begin, int64_t end) {
  const int64_t heads = queries.size(1), size = queries.size(2);
  const float* q = In(queries);
  RowList<const float> rows(sources);
  std::vector<float> weights(rows.capacity() + 1 + Width());
  for (int64_t t = begin; t < end; ++t) {
    rows.Select(t);
    for (int64_t h = 0; h < heads; ++h) {
      AttentionWeights(q + (t * heads + h) * size, sinks[h], rows, size, weights.data());
      CombineRows(weights.data(), 1, rows.count(), rows, size, out + (t * heads + h) * size);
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
  RowList<const float> rows(sources);
  std::vector<float> weights(rows.capacity() + 1 + Width());
  for (int64_t t = begin; t < end; ++t) {
    rows.Select(t);
    for (int64_t h = 0, head = t * heads; h < heads; ++h, ++head) {
      AttentionWeights(q + head * size, sinks[h], rows, size, weights.data());
      std::copy_n(weights.data(), rows.count(), shares + (2 * t * heads + h) * rows.capacity());
      float* dscores = shares + ((2 * t + 1) * heads + h) * rows.capacity();
      DotRows(dout + head * size, rows, size, 1, dscores);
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
  RowList<float> rows(gradients);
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
      float* row = rows(i) + first;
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
