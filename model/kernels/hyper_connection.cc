#include "model/kernels/hyper_connection.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <vector>

#include "model/kernels/custom_gradient.h"
#include "model/kernels/fused.h"
#include "model/kernels/highway_targets.h"
#include "model/kernels/twins.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/hyper_connection.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "model/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {

// The coefficients of as many tokens as a vector has lanes, a token in each lane. Cells 0..2n-1 are pre and post, and
// the matrix follows. Every normalisation's result is kept, so that Backward can retrace them.
class MixTile {
 public:
  explicit MixTile(const MixOptions& options)
      : n_(options.streams),
        steps_(2 * options.sinkhorn_iterations),
        epsilon_(options.epsilon),
        storage_((2 * cells() + steps_ * (n_ * n_ + n_)) * Width()) {}

  int64_t cells() const { return n_ * (n_ + 2); }
  float* value(int64_t cell) { return storage_.data() + cell * Width(); }
  float* gradient(int64_t cell) { return value(cells() + cell); }

  // Turns the values from logits into coefficients.
  void Forward() {
    for (int64_t i = 0; i < n_; ++i) {
      Put(hn::Add(Sigmoid(Get(value(i))), Splat(epsilon_)), value(i));
      Put(hn::Mul(Sigmoid(Get(value(n_ + i))), Splat(2)), value(n_ + i));
      Vector peak = Get(matrix(i * n_));
      for (int64_t j = 1; j < n_; ++j) peak = hn::Max(peak, Get(matrix(i * n_ + j)));
      for (int64_t j = i * n_; j < (i + 1) * n_; ++j) Put(ExpOfNegative(hn::Sub(Get(matrix(j)), peak)), matrix(j));
    }
    Normalize(0, matrix(0), 0);  // Completes the softmax.
    for (int64_t j = 0; j < n_ * n_; ++j) Put(hn::Add(Get(result(0, j)), Splat(epsilon_)), matrix(j));
    for (int step = 1; step < steps_; ++step) Normalize(step, step == 1 ? matrix(0) : result(step - 1, 0), epsilon_);
    std::copy_n(result(steps_ - 1, 0), n_ * n_ * Width(), matrix(0));
  }

  // After Forward, turns the gradients from those of the coefficients into those of the logits.
  void Backward() {
    for (int64_t i = 0; i < n_; ++i) {
      const Vector pre = hn::Sub(Get(value(i)), Splat(epsilon_)), post = Get(value(n_ + i));
      Put(hn::Mul(Get(gradient(i)), hn::NegMulAdd(pre, pre, pre)), gradient(i));
      Put(hn::Mul(Get(gradient(n_ + i)), hn::NegMulAdd(hn::Mul(post, Splat(0.5)), post, post)), gradient(n_ + i));
    }
    for (int step = steps_ - 1; step >= 0; --step) {
      const int64_t across = LineStride(step), along = CellStride(step);
      for (int64_t line = 0; line < n_; ++line) {
        Vector mean = Splat(0);
        for (int64_t k = 0, j = line * across; k < n_; ++k, j += along) {
          mean = hn::MulAdd(Get(gradient(2 * n_ + j)), Get(result(step, j)), mean);
        }
        for (int64_t k = 0, j = line * across; k < n_; ++k, j += along) {
          const Vector factor = Get(step == 0 ? result(0, j) : reciprocal(step, line));
          Put(hn::Mul(hn::Sub(Get(gradient(2 * n_ + j)), mean), factor), gradient(2 * n_ + j));
        }
      }
    }
  }

 private:
  static Vector Get(const float* cell) { return hn::LoadU(Floats(), cell); }
  static void Put(Vector value, float* cell) { hn::StoreU(value, Floats(), cell); }

  float* matrix(int64_t index) { return value(2 * n_ + index); }
  float* result(int step, int64_t index) { return value(2 * cells() + step * (n_ * n_ + n_) + index); }
  float* reciprocal(int step, int64_t line) { return result(step, n_ * n_ + line); }

  // Even steps normalise the rows, odd ones the columns.
  int64_t LineStride(int step) const { return step % 2 == 0 ? n_ : 1; }
  int64_t CellStride(int step) const { return step % 2 == 0 ? 1 : n_; }

  void Normalize(int step, const float* from, float epsilon) {
    const int64_t n = n_, across = LineStride(step) * Width(), along = CellStride(step) * Width();
    float *to = result(step, 0), *reciprocals = reciprocal(step, 0);
    for (int64_t line = 0; line < n; ++line, from += across, to += across) {
      Vector sum = Get(from);
      for (int64_t k = 1; k < n; ++k) sum = hn::Add(sum, Get(from + k * along));
      const Vector factor = hn::Div(Splat(1), hn::Add(sum, Splat(epsilon)));
      Put(factor, reciprocals + line * Width());
      for (int64_t k = 0; k < n; ++k) Put(hn::Mul(Get(from + k * along), factor), to + k * along);
    }
  }

  int64_t n_;
  int steps_;
  float epsilon_;
  std::vector<float> storage_;
};

// `inputs` is projection, scale and base. Without `gradients`, fills `outputs` with pre, post and combine. With the
// gradients of those three, fills the same three parts of the logits' gradient.
void MixTokens(const Tensors& inputs, const MixOptions& options, const Tensors* gradients, const Tensors& outputs,
               int64_t begin, int64_t end) {
  MixTile tile(options);
  const int64_t n = options.streams, cells = tile.cells();
  const float *projection = In(inputs[0]), *scale = In(inputs[1]), *base = In(inputs[2]);
  for (int64_t first = begin; first < end; first += Width()) {
    const int64_t lanes = std::min(Width(), end - first);
    const auto for_cells = [&](int part, const auto& visit) {
      const int64_t size = part == 2 ? n * n : n;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        for (int64_t i = 0; i < size; ++i) visit(part * n + i, lane, (first + lane) * size + i);
      }
    };
    if (lanes < Width()) std::fill_n(tile.value(0), 2 * cells * Width(), 0);
    for (int part = 0; part < 3; ++part) {
      const float* incoming = gradients != nullptr ? In((*gradients)[part]) : nullptr;
      for_cells(part, [&](int64_t cell, int64_t lane, int64_t index) {
        tile.value(cell)[lane] = projection[(first + lane) * cells + cell] * scale[part] + base[cell];
        if (incoming != nullptr) tile.gradient(cell)[lane] = incoming[index];
      });
    }
    tile.Forward();
    if (gradients != nullptr) tile.Backward();
    const float* results = gradients != nullptr ? tile.gradient(0) : tile.value(0);
    for (int part = 0; part < 3; ++part) {
      float* out = Out(outputs[part]);
      for_cells(part, [&](int64_t cell, int64_t lane, int64_t index) { out[index] = results[cell * Width() + lane]; });
    }
  }
}

void SumRows(const float* rows, const float* weights, int64_t n, int64_t size, float* out) {
  CombineRows(weights, 1, n, [&](int64_t i) { return rows + i * size; }, size, out);
}

void SumRowsBackward(const float* rows, const float* weights, const float* dout, int64_t n, int64_t size, float* drows,
                     float* dweights) {
  for (int64_t i = 0; i < n; ++i) {
    dweights[i] = Dot(rows + i * size, dout, size);
    const Vector weight = Splat(weights[i]);
    ForSlices(size, [&](auto slice) HWY_ATTR { slice.Store(hn::Mul(slice.Load(dout), weight), drows + i * size); });
  }
}

// `inputs` is streams, update, post and combine.
void UpdateTokens(const Tensors& inputs, float* out, int64_t begin, int64_t end) {
  const int64_t n = inputs[0].size(1), size = inputs[0].size(2);
  const float *streams = In(inputs[0]), *update = In(inputs[1]), *post = In(inputs[2]), *combine = In(inputs[3]);
  for (int64_t t = begin; t < end; ++t) {
    for (int64_t j = 0; j < n; ++j) {
      float* target = out + (t * n + j) * size;
      CombineRows(combine + t * n * n + j, n, n, [&](int64_t i) { return streams + (t * n + i) * size; }, size, target);
      const Vector share = Splat(post[t * n + j]);
      ForSlices(size, [&](auto slice) HWY_ATTR {
        slice.Store(hn::MulAdd(share, slice.Load(update + t * size), slice.Load(target)), target);
      });
    }
  }
}

void UpdateTokensBackward(const Tensors& inputs, const float* dout, const Tensors& results, int64_t begin,
                          int64_t end) {
  const int64_t n = inputs[0].size(1), size = inputs[0].size(2);
  const float *streams = In(inputs[0]), *update = In(inputs[1]), *post = In(inputs[2]), *combine = In(inputs[3]);
  float *dstreams = Out(results[0]), *dupdate = Out(results[1]), *dpost = Out(results[2]), *dcombine = Out(results[3]);
  for (int64_t t = begin; t < end; ++t) {
    const float* dtargets = dout + t * n * size;
    SumRows(dtargets, post + t * n, n, size, dupdate + t * size);
    for (int64_t i = t * n; i < (t + 1) * n; ++i) {
      dpost[i] = Dot(update + t * size, dout + i * size, size);
      SumRows(dtargets, combine + i * n, n, size, dstreams + i * size);
      for (int64_t j = 0; j < n; ++j) dcombine[i * n + j] = Dot(streams + i * size, dtargets + j * size, size);
    }
  }
}

}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

namespace baton {

HWY_EXPORT(MixTokens);
HWY_EXPORT(SumRows);
HWY_EXPORT(SumRowsBackward);
HWY_EXPORT(UpdateTokens);
HWY_EXPORT(UpdateTokensBackward);

namespace {

Tensors RunMix(const Tensors& inputs, const MixOptions& options, const Tensors* gradients) {
  const int64_t tokens = inputs[0].size(0), n = options.streams;
  Tensors outputs = {NewFloats({tokens, n}), NewFloats({tokens, n}), NewFloats({tokens, n, n})};
  ForRanges(tokens, 2 * n * n * options.sinkhorn_iterations, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(MixTokens)(inputs, options, gradients, outputs, begin, end);
  });
  return outputs;
}

Tensors MixBackward(const Tensors& inputs, const MixOptions& options, const Tensors& gradients) {
  const Tensors parts = RunMix(inputs, options, &gradients);
  const int64_t n = options.streams;
  const at::Tensor dlogits = at::cat({parts[0], parts[1], parts[2].flatten(1)}, 1);
  const at::Tensor part_of_cell = NewFloats({n * (n + 2), 3}).zero_();
  for (int64_t cell = 0; cell < n * (n + 2); ++cell) Out(part_of_cell)[cell * 3 + std::min<int64_t>(cell / n, 2)] = 1;
  return {dlogits * part_of_cell.mv(inputs[1]), part_of_cell.t().mv((dlogits * inputs[0]).sum(0)), dlogits.sum(0)};
}

Tensors EmptyLike(const Tensors& tensors) {
  Tensors empty;
  for (const at::Tensor& tensor : tensors) empty.push_back(NewFloats(tensor.sizes()));
  return empty;
}

Tensors WeightedSumBackward(const Tensors& inputs, const Tensors& gradients) {
  const int64_t n = inputs[0].size(1), size = inputs[0].size(2);
  Tensors results = EmptyLike(inputs);
  const float *rows = In(inputs[0]), *weights = In(inputs[1]), *dout = In(gradients[0]);
  float *drows = Out(results[0]), *dweights = Out(results[1]);
  ForRanges(inputs[0].size(0), n * size, [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      HWY_DYNAMIC_DISPATCH(SumRowsBackward)(rows + t * n * size, weights + t * n, dout + t * size, n, size,
                                            drows + t * n * size, dweights + t * n);
    }
  });
  return results;
}

Tensors UpdateStreamsBackward(const Tensors& inputs, const Tensors& gradients) {
  Tensors results = EmptyLike(inputs);
  ForRanges(inputs[0].size(0), inputs[0].size(1) * inputs[0].stride(0), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(UpdateTokensBackward)(inputs, In(gradients[0]), results, begin, end);
  });
  return results;
}

}  // namespace

StreamMix MixCoefficients(const at::Tensor& projection, const at::Tensor& scale, const at::Tensor& base,
                          const MixOptions& options) {
  if (!HasFusedKernel(projection)) return twin::MixCoefficients(projection, scale, base, options);
  const Tensors inputs = {projection.contiguous(), scale.contiguous(), base.contiguous()};
  const Tensors outputs = RunMix(inputs, options, nullptr);
  AttachGradient(inputs, outputs, inputs, [options](const Tensors& saved, const Tensors& gradients) {
    return MixBackward(saved, options, gradients);
  });
  return {.pre = outputs[0], .post = outputs[1], .combine = outputs[2]};
}

at::Tensor WeightedSum(const at::Tensor& rows, const at::Tensor& weights) {
  if (!HasFusedKernel(rows)) return twin::WeightedSum(rows, weights);
  const Tensors inputs = {rows.contiguous(), weights.contiguous()};
  const int64_t n = rows.size(1), size = rows.size(2);
  at::Tensor output = NewFloats({rows.size(0), size});
  const float *x = In(inputs[0]), *w = In(inputs[1]);
  float* y = Out(output);
  ForRanges(rows.size(0), n * size, [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      HWY_DYNAMIC_DISPATCH(SumRows)(x + t * n * size, w + t * n, n, size, y + t * size);
    }
  });
  AttachGradient(inputs, {output}, inputs, WeightedSumBackward);
  return output;
}

at::Tensor UpdateStreams(const at::Tensor& streams, const at::Tensor& update, const StreamMix& mix) {
  if (!HasFusedKernel(streams)) return twin::UpdateStreams(streams, update, mix);
  const Tensors inputs = {streams.contiguous(), update.contiguous(), mix.post.contiguous(), mix.combine.contiguous()};
  at::Tensor output = NewFloats(streams.sizes());
  ForRanges(output.size(0), output.size(1) * output.stride(0),
            [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(UpdateTokens)(inputs, Out(output), begin, end); });
  AttachGradient(inputs, {output}, inputs, UpdateStreamsBackward);
  return output;
}

}  // namespace baton
#endif
