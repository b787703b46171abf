#include "model/kernels/matmul/linear.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "hwy/targets.h"

namespace baton {
namespace {

using Shape = std::array<int64_t, 3>;  // Rows, inputs, outputs.

std::vector<Shape> Shapes() {
  // The fixed ones cross each block size of the kernel.
  std::vector<Shape> shapes = {{1, 1, 1}, {0, 5, 7}, {1, 2100, 9}, {192, 20, 800}, {193, 400, 200}, {2100, 7, 13}};
  std::mt19937 random(1);
  std::uniform_int_distribution<int64_t> size(1, 100);
  for (int i = 0; i < 40; ++i) shapes.push_back({size(random), size(random), size(random)});
  return shapes;
}

void ExpectClose(const at::Tensor& actual, const at::Tensor& expected) {
  EXPECT_TRUE(actual.to(at::kDouble).allclose(expected, /*rtol=*/1e-5, /*atol=*/1e-3));
}

at::Tensor DoubleLeaf(const at::Tensor& tensor) { return tensor.detach().to(at::kDouble).requires_grad_(); }

// Runs each test with every instruction set that this machine has.
class LinearTest : public testing::TestWithParam<int64_t> {
 protected:
  LinearTest() {
    hwy::SetSupportedTargetsForTest(GetParam());
    at::manual_seed(1);
  }
  ~LinearTest() override {
    hwy::SetSupportedTargetsForTest(0);
    at::set_num_threads(1);
  }
};

TEST_P(LinearTest, MatchesAtenInValuesAndAccumulatedGradients) {
  for (const auto& [rows, inputs, outputs] : Shapes()) {
    SCOPED_TRACE(absl::StrCat(rows, " x ", inputs, " x ", outputs));
    const at::Tensor x = at::randn({inputs, rows}).t().requires_grad_();
    const at::Tensor w = at::randn({outputs, inputs}).requires_grad_();
    const at::Tensor b = at::randn({outputs}).requires_grad_();
    const std::array twins = {DoubleLeaf(x), DoubleLeaf(w), DoubleLeaf(b)};
    // The second pass finds a gradient to add to.
    for (int pass = 0; pass < 2; ++pass) {
      const at::Tensor actual = ApplyLinear(x, w, b);
      const at::Tensor expected = at::linear(twins[0], twins[1], twins[2]);
      const at::Tensor gradient = at::randn({rows, outputs});
      actual.backward(gradient);
      expected.backward(gradient.to(at::kDouble));
      ExpectClose(actual, expected);
      ExpectClose(x.grad(), twins[0].grad());
      ExpectClose(w.grad(), twins[1].grad());
      ExpectClose(b.grad(), twins[2].grad());
    }
  }
}

TEST_P(LinearTest, ARowDependsOnNeitherItsBatchNorTheThreads) {
  const at::Tensor x = at::randn({250, 500});
  for (const int64_t outputs : {50, 210}) {
    const at::Tensor w = at::randn({outputs, 500});
    at::set_num_threads(1);
    const at::Tensor whole = ApplyLinear(x, w);
    at::set_num_threads(6);
    for (const int64_t rows : {1, 7, 33, 100, 250}) {
      EXPECT_TRUE(ApplyLinear(x.slice(0, 0, rows), w).equal(whole.slice(0, 0, rows))) << rows;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, LinearTest, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

}  // namespace
}  // namespace baton
