// Each fused kernel against its twin in float64, on seeded random shapes.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <random>

#include "model/kernels/custom_gradient.h"
#include "model/kernels/highway_targets.h"
#include "model/kernels/twins.h"
// After highway_targets.h.
#include "hwy/targets.h"

namespace baton {
namespace {

class FusedKernel : public testing::TestWithParam<int> {
 protected:
  // The seeds take turns among the instruction sets that this CPU has.
  FusedKernel() {
    const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    hwy::SetSupportedTargetsForTest(targets[GetParam() % targets.size()]);
  }
  ~FusedKernel() override { hwy::SetSupportedTargetsForTest(0); }

  int Between(int least, int most) { return std::uniform_int_distribution(least, most)(sizes_); }
  at::Tensor Normal(at::IntArrayRef shape) { return at::randn(shape, values_, at::kFloat); }

  // `operation` goes to the twin when its inputs are float64.
  void ExpectSameAsTwin(const Tensors& inputs, const std::function<at::Tensor(const Tensors&)>& operation) {
    Tensors singles, doubles;
    for (const at::Tensor& input : inputs) {
      singles.push_back(input.clone().requires_grad_());
      doubles.push_back(input.to(at::kDouble).requires_grad_());
    }
    const at::Tensor actual = operation(singles), expected = operation(doubles), direction = Normal(actual.sizes());
    ExpectClose(actual, expected);
    actual.backward(direction);
    expected.backward(direction.to(at::kDouble));
    for (size_t i = 0; i < inputs.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "the gradient of input " << i);
      ExpectClose(singles[i].grad(), doubles[i].grad());
    }
  }

  static void ExpectClose(const at::Tensor& actual, const at::Tensor& expected) {
    ASSERT_EQ(actual.sizes(), expected.sizes());
    EXPECT_LE((actual - expected).norm().item<double>(), 1e-5 * (1 + expected.norm().item<double>()));
  }

  std::mt19937 sizes_{static_cast<uint32_t>(GetParam())};
  at::Generator values_ = at::detail::createCPUGenerator(GetParam());
};

TEST_P(FusedKernel, RmsNorm) {
  const int size = Between(2, 70);
  const at::Tensor input = Normal({Between(0, 90), Between(1, 3), size});
  ExpectSameAsTwin({input, Normal({size})}, [](const Tensors& x) { return RmsNorm(x[0], x[1], 1e-3); });
  ExpectSameAsTwin({input}, [](const Tensors& x) { return RmsNorm(x[0], {}, 1e-20); });
}

TEST_P(FusedKernel, SwiGlu) {
  const at::Tensor gate = Normal({Between(0, 9), Between(1, 70)}) * Between(1, 40);
  for (const float limit : {1.5F, std::numeric_limits<float>::infinity()}) {
    ExpectSameAsTwin({gate, Normal(gate.sizes())}, [&](const Tensors& x) { return SwiGlu(x[0], x[1], limit); });
  }
}

TEST_P(FusedKernel, Rotate) {
  const at::Tensor angles = Normal({Between(0, 9), Between(0, 35)});
  const at::Tensor heads = Normal({angles.size(0), Between(1, 3), 2 * angles.size(1) + Between(1, 5)});
  for (const bool adjacent : {false, true}) {
    const Rotation rotation = {.cos = angles.cos(), .sin = angles.sin(), .adjacent_pairs = adjacent};
    ExpectSameAsTwin({heads}, [&](const Tensors& x) { return Rotate(x[0], rotation); });
    ExpectSameAsTwin({heads}, [&](const Tensors& x) { return Rotate(x[0].select(1, 0), rotation, Turn::kBack); });
  }
}

TEST_P(FusedKernel, RoundBlocksIsExactlyItsTwinAndPassesGradientsThrough) {
  const int rows = Between(1, 40);
  // Eighths make exact ties, and the scales reach both ends of each format.
  const at::Tensor input =
      ((Normal({rows, Between(1, 70)}) * 16).round() / 8 * (Normal({rows, 1}) * 12).round().exp2());
  for (const BlockFormat& format : {kWindowKvFormat, kGlobalKvFormat, kIndexFormat}) {
    EXPECT_TRUE(RoundBlocks(input, format).equal(twin::RoundBlocks(input, format)));
    for (const auto& round : {RoundBlocks, twin::RoundBlocks}) {
      const at::Tensor leaf = input.clone().requires_grad_(), direction = Normal(input.sizes());
      round(leaf, format).backward(direction);
      EXPECT_TRUE(leaf.grad().equal(direction));
    }
  }
}

TEST_P(FusedKernel, MixCoefficients) {
  const MixOptions options = {.streams = Between(1, 5), .sinkhorn_iterations = Between(1, 20), .epsilon = 1e-3};
  const int cells = options.streams * (options.streams + 2);
  ExpectSameAsTwin({Normal({Between(1, 40), cells}), Normal({3}), Normal({cells})}, [&](const Tensors& x) {
    const StreamMix mix = MixCoefficients(x[0], x[1], x[2], options);
    return at::cat({mix.pre, mix.post, mix.combine.flatten(1)}, 1);
  });
}

TEST_P(FusedKernel, ReadingAndUpdatingStreams) {
  const int tokens = Between(1, 9), n = Between(1, 5), size = Between(1, 150);
  const at::Tensor streams = Normal({tokens, n, size});
  ExpectSameAsTwin({streams, Normal({tokens, n})}, [](const Tensors& x) { return WeightedSum(x[0], x[1]); });
  ExpectSameAsTwin({streams, Normal({tokens, size}), Normal({tokens, n}), Normal({tokens, n, n})},
                   [](const Tensors& x) { return UpdateStreams(x[0], x[1], {.post = x[2], .combine = x[3]}); });
}

TEST_P(FusedKernel, SparseAttention) {
  const int tokens = Between(1, 12), heads = Between(1, 5), size = Between(1, 150), rows = Between(1, 20);
  const at::Tensor near = at::randint(-1, rows, {tokens, Between(1, 30)}, values_, at::kInt);
  const at::Tensor far = at::randint(-1, 3, {tokens, Between(0, 5)}, values_, at::kInt);
  ExpectSameAsTwin({Normal({tokens, heads, size}), Normal({heads}), Normal({rows, size}), Normal({3, size})},
                   [&](const Tensors& x) { return SparseAttention(x[0], x[1], {{x[2], near}, {x[3], far}}); });
}

TEST_P(FusedKernel, PackedRowsStandForTheRoundedValues) {
  const int rows = Between(1, 40), width = Between(1, 100);
  at::Tensor input = (Normal({rows, width}) * 16).round() / 8 * (Normal({rows, 1}) * 12).round().exp2();
  input[rows - 1].zero_();
  for (const BlockFormat& format : {kWindowKvFormat, kGlobalKvFormat, kIndexFormat}) {
    const at::Tensor packed = PackRows(input, format);
    EXPECT_EQ(packed.size(1), format.Bytes(width));
    EXPECT_TRUE(packed.equal(twin::PackRows(input, format)));
    EXPECT_TRUE(UnpackRows(packed, format, width).equal(RoundBlocks(input, format)));

    const at::Tensor broken = input.clone();
    broken[0][0].fill_(GetParam() % 2 == 0 ? NAN : INFINITY);
    EXPECT_TRUE(PackRows(broken, format).equal(twin::PackRows(broken, format)));
    EXPECT_EQ(UnpackRows(PackRows(broken, format), format, width).isnan().sum().item<int>(),
              std::min(width, format.block));
  }
}

TEST_P(FusedKernel, SparseAttentionGivesTheSameBitsFromPackedRows) {
  const int tokens = Between(1, 12), size = Between(1, 150);
  const at::Tensor queries = Normal({tokens, Between(1, 5), size}), sinks = Normal({queries.size(1)});
  std::vector<SelectedRows> packed, plain;
  for (const BlockFormat* format : {&kWindowKvFormat, &kGlobalKvFormat}) {
    const at::Tensor table = Normal({20, size}) * Normal({20, size}).mul(2).exp();
    const at::Tensor rows = at::randint(-1, 20, {tokens, Between(1, 30)}, values_, at::kInt);
    packed.push_back({PackRows(table, *format), rows, format});
    plain.push_back({RoundBlocks(table, *format), rows});
  }
  EXPECT_TRUE(SparseAttention(queries, sinks, packed).equal(SparseAttention(queries, sinks, plain)));
  EXPECT_TRUE(twin::SparseAttention(queries, sinks, packed).equal(twin::SparseAttention(queries, sinks, plain)));
}

TEST_P(FusedKernel, BestEntriesIsExactlyItsTwin) {
  // Small integers make every sum exact, and many ties.
  const auto integers = [&](at::IntArrayRef shape) { return at::randint(-3, 4, shape, values_, at::kFloat); };
  const int tokens = Between(1, 80), heads = Between(1, 7), size = Between(1, 40), per_page = Between(1, 9);
  const int pages = 300 / per_page + 1;
  std::vector<int32_t> sequences(tokens), visible(tokens);
  for (int t = 0; t < tokens; ++t) {
    sequences[t] = t < tokens / 8 ? 0 : 1;
    visible[t] = Between(0, 300);
  }
  const auto queries = [&] {
    return IndexQueries{integers({tokens, heads, size}), integers({tokens, heads}), sequences, visible};
  };
  PagedRows keys = {.table = integers({pages * per_page, size}),
                    .pages = at::randint(0, pages, {2, pages}, values_, at::kInt),
                    .entries_per_page = per_page};
  keys.table[0][0].fill_(NAN);
  if (GetParam() % 2 == 0) {
    keys.format = &kIndexFormat;
    keys.table = PackRows(keys.table, kIndexFormat);
  }
  IndexRule rule = {.top_k = Between(1, 20), .pool_blocks = Between(1, 30), .block_size = Between(1, 8)};
  at::Tensor pool, twin_pool;
  for (const auto role : {IndexRule::Pool::kNone, IndexRule::Pool::kBuilds, IndexRule::Pool::kUses}) {
    rule.pool = role;
    const IndexQueries asked = queries();
    EXPECT_TRUE(BestEntries(asked, keys, rule, pool).equal(twin::BestEntries(asked, keys, rule, twin_pool)));
  }
}

TEST_P(FusedKernel, PointwiseAndSumAlong) {
  const at::Tensor input = Normal({Between(0, 9), Between(1, 5), Between(1, 70)});
  for (const Curve curve : {Curve::kExp, Curve::kRootOfSoftplus, Curve::kSigmoidOfRoot}) {
    ExpectSameAsTwin({input * (curve == Curve::kExp ? 1 : 50)},
                     [&](const Tensors& x) { return Pointwise(x[0], curve); });
  }
  for (const int dimension : {1, 2}) {
    ExpectSameAsTwin({input}, [&](const Tensors& x) { return SumAlong(x[0], dimension); });
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, FusedKernel, testing::Range(0, 24));

TEST(Minifloat, RoundsTiesToTheEvenCodeAndSaturates) {
  for (const auto& [value, rounded] :
       {std::pair(0.25, 0.0), {0.75, 1}, {1.25, 1}, {1.75, 2}, {2.5, 2}, {3.5, 4}, {-5, -4}, {100, 6}}) {
    EXPECT_EQ(RoundTo(kE2M1, value), rounded);
  }
  for (uint8_t code = 0; code < 0x7e; ++code) {
    const float midpoint = (DecodeE4M3(code) + DecodeE4M3(code + 1)) / 2;
    EXPECT_EQ(RoundTo(kE4M3, midpoint), DecodeE4M3(code + code % 2));
  }
  EXPECT_EQ(DecodeE4M3(0x7e), 448);
  EXPECT_EQ(DecodeE4M3(0x81), -0x1p-9);
}

}  // namespace
}  // namespace baton
