#include "model/kernels/packed_rows.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <vector>

#include "model/kernels/device_kernels.h"
#include "model/kernels/fused.h"
#include "model/kernels/twins.h"

namespace baton {
namespace {

// What each of `codes` stands for.
template <typename Decode>
at::Tensor DecodeByTable(const at::Tensor& codes, int bits, const Decode& decode) {
  std::vector<float> values(size_t{1} << bits);
  for (size_t code = 0; code < values.size(); ++code) values[code] = decode(code);
  return at::tensor(values).to(codes.device()).take(codes.to(at::kLong));
}

}  // namespace

at::Tensor PackRows(const at::Tensor& values, const BlockFormat& format) {
  if (const auto& kernel = KernelsFor(values).pack_rows) return kernel(values, format);
  if (!HasFusedKernel(values)) return twin::PackRows(values, format);
  const at::Tensor dense = values.contiguous();
  const int width = dense.size(1), bytes = format.Bytes(width);
  at::Tensor packed = at::empty({dense.size(0), bytes}, at::kByte);
  const float* from = In(dense);
  uint8_t* to = packed.mutable_data_ptr<uint8_t>();
  ForRanges(dense.size(0), 16 * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int block = 0; block * format.block < width; ++block) {
        format.PackBlock(from + row * width, width, block, to + row * bytes);
      }
    }
  });
  return packed;
}

at::Tensor UnpackRows(const at::Tensor& packed, const BlockFormat& format, int64_t width) {
  at::Tensor codes = packed.slice(1, 0, format.ElementBytes(width));
  if (format.element_bits == 4) codes = at::stack({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, 2).flatten(1);
  const at::Tensor elements = DecodeByTable(codes.slice(1, 0, width), format.element_bits,
                                            [&](uint8_t code) { return format.DecodeElement(code); });
  const at::Tensor scales = DecodeByTable(packed.slice(1, format.ElementBytes(width)), 8,
                                          [&](uint8_t code) { return format.DecodeScale(code); });
  return elements * scales.repeat_interleave(format.block, 1).slice(1, 0, width);
}

}  // namespace baton
