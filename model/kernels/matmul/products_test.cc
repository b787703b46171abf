#include "model/kernels/matmul/products.h"

#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <deque>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

#include "model/kernels/highway_targets.h"
#include "model/kernels/parallel_for.h"
// After highway_targets.h.
#include "hwy/targets.h"

namespace baton {
namespace {

constexpr ElementFormat kFormats[] = {ElementFormat::kFloat32, ElementFormat::kFloat16, ElementFormat::kBfloat16,
                                      ElementFormat::kE4M3, ElementFormat::kE2M1};

bool SameBits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

// A matrix of random codes in all three forms.
struct RandomWeight {
  RandomWeight(const MatrixShape& shape, std::mt19937& random)
      : codes(shape.rows * shape.row_bytes()),
        scales(shape.rows * shape.row_scales()),
        floats(shape.rows * shape.columns),
        packed(shape, AllocatePackedMemory(PackedMatrix::Bytes(shape))) {
    for (uint8_t& code : codes) {
      code = random();
      // Any FP4 code and any finite FP8 code. Wider formats stay small enough to be summed.
      if (shape.row_scales() == 0) code &= 0xbf;
      if (shape.format == ElementFormat::kE4M3 && (code & 0x7f) == 0x7f) code = 0;
    }
    for (uint8_t& scale : scales) scale = random() % 64 == 0 ? 0 : 120 + random() % 12;
    const StoredMatrix stored{shape, codes.data(), scales.data(), random() % 2 == 0 ? 1 : 32};
    for (int64_t row = 0; row < shape.rows; ++row) stored.ReadRow(row, &floats[row * shape.columns]);
    packed.SetRows(0, stored);
  }

  std::vector<uint8_t> codes;
  std::vector<uint8_t> scales;
  std::vector<float> floats;
  PackedMatrix packed;
};

// Some rows of input against a random range of a weight's rows.
class RandomProduct {
 public:
  RandomProduct(const MatrixShape& shape, int64_t rows, std::mt19937& random)
      : weight_(shape, random), input_(rows * shape.columns) {
    for (float& value : input_) value = std::normal_distribution<float>()(random);
    const int64_t in = shape.columns, first = random() % 2 == 0 ? 0 : random() % shape.rows;
    const int64_t out = first == 0 ? shape.rows : 1 + random() % (shape.rows - first);
    // A column past each row shows a stray write.
    actual_.resize(rows * (out + 1), -1);
    expected_ = actual_;
    product_ = {
        .input = {input_.data(), rows, in, in, 1}, .first = first, .output = {actual_.data(), rows, out, out + 1, 1}};
    Gemm(product_.input, InputMatrix{&weight_.floats[first * in], out, in, in, 1}.Transposed(),
         {expected_.data(), rows, out, out + 1, 1}, /*accumulate=*/false);
    if (random() % 6 == 0) {
      product_.floats = weight_.floats.data();
    } else {
      product_.packed = &weight_.packed;
    }
  }

  const WeightProduct& product() const { return product_; }
  bool IsRight() const { return SameBits(actual_, expected_); }

 private:
  RandomWeight weight_;
  std::vector<float> input_, actual_, expected_;
  WeightProduct product_;
};

TEST(StoredMatrix, DecodesEachFormat) {
  const auto decode = [](ElementFormat format, int64_t columns, std::vector<uint8_t> codes, uint8_t scale = 0) {
    std::vector<float> row(columns);
    StoredMatrix{{format, 1, columns}, codes.data(), &scale}.ReadRow(0, row.data());
    return row;
  };
  EXPECT_EQ(decode(ElementFormat::kFloat32, 1, {0, 0, 0xc0, 0xbf}), std::vector{-1.5F});
  EXPECT_EQ(decode(ElementFormat::kBfloat16, 1, {0x20, 0x40}), std::vector{2.5F});
  EXPECT_EQ(decode(ElementFormat::kFloat16, 2, {0xff, 0x7b, 1, 0x80}), (std::vector{65504.0F, -0x1p-24F}));
  EXPECT_FALSE(std::isfinite(decode(ElementFormat::kFloat16, 1, {0, 0x7c})[0]));
  EXPECT_EQ(decode(ElementFormat::kE4M3, 2, {0x7e, 0x81}, 128), (std::vector{896.0F, -0x1p-8F}));
  EXPECT_EQ(decode(ElementFormat::kE2M1, 3, {0xf1, 0x05}, 126), (std::vector{0.25F, -3.0F, 1.5F}));
}

TEST(PackedMatrix, GivesBackItsRows) {
  std::mt19937 random(1);
  for (const ElementFormat format : kFormats) {
    const RandomWeight weight({format, 37, 75}, random);
    std::vector<float> rows(weight.floats.size());
    for (int64_t row = 0; row < 37; ++row) weight.packed.ReadRow(row, &rows[row * 75]);
    EXPECT_TRUE(SameBits(rows, weight.floats));
  }
}

TEST(RunProducts, GivesTheBitsOfGemmInEveryFormatOnAnyThreads) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int seed = 0; seed < 15; ++seed) {
      std::mt19937 random(seed);
      const auto up_to = [&](int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(random); };
      const ElementFormat format = kFormats[seed % std::size(kFormats)];
      std::deque<RandomProduct> cases;
      for (const int64_t rows : {1, 1, 2, 3, 4, 5, 6, 7, 32}) {
        cases.emplace_back(MatrixShape{format, up_to(150), up_to(150)}, rows, random);
      }
      cases.emplace_back(MatrixShape{format, up_to(40), 1400 + up_to(32)}, 50, random);  // Two bands.
      std::vector<WeightProduct> products;
      products.reserve(cases.size());
      for (const RandomProduct& one : cases) products.push_back(one.product());
      at::set_num_threads(1 + seed % 4);
      const auto run = [&] { RunProducts(products); };
      seed % 2 == 0 ? run() : WithThreadsStandingBy(run);
      for (size_t i = 0; i < cases.size(); ++i) {
        EXPECT_TRUE(cases[i].IsRight()) << hwy::TargetName(target) << ", seed " << seed << ", product " << i;
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(ThreadsStandingBy, CoverEachRangeOnceAndPassOnAnException) {
  at::set_num_threads(3);
  const std::thread::id caller = std::this_thread::get_id();
  WithThreadsStandingBy([&] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    for (int call = 0; call < 3000; ++call) {
      std::vector<int> visits(call % 50);
      ParallelFor(std::ssize(visits), call % 7, [&](int64_t begin, int64_t end) {
        ParallelFor(end - begin, 1, [&](int64_t first, int64_t last) {
          for (int64_t i = first; i < last; ++i) ++visits[begin + i];
        });
      });
      ASSERT_EQ(visits, std::vector<int>(visits.size(), 1));
    }
  });
  EXPECT_THROW(WithThreadsStandingBy([] { throw std::runtime_error("failed"); }), std::runtime_error);
}

}  // namespace
}  // namespace baton
