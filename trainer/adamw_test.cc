#include "trainer/adamw.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "base/testing.h"

namespace baton {
namespace {

constexpr AdamWOptions kOptions = {
    .beta1 = 0.8, .beta2 = 0.95, .epsilon = 1e-3, .weight_decay = 0.5, .max_grad_norm = 5};
constexpr double kRate = 0.05;

// The paper's algorithm in float64.
struct PlainAdamW {
  at::Tensor value;
  at::Tensor mean = at::zeros_like(value);
  at::Tensor mean_square = at::zeros_like(value);

  void Step(const at::Tensor& gradient, int step, double decay) {
    mean = kOptions.beta1 * mean + (1 - kOptions.beta1) * gradient;
    mean_square = kOptions.beta2 * mean_square + (1 - kOptions.beta2) * gradient * gradient;
    const at::Tensor deviation = (mean_square / (1 - std::pow(kOptions.beta2, step))).sqrt() + kOptions.epsilon;
    value = value * (1 - kRate * decay) - kRate * mean / (1 - std::pow(kOptions.beta1, step)) / deviation;
  }
};

class AdamWTest : public testing::Test {
 protected:
  const at::Tensor matrix_ = at::randn({7, 11}).requires_grad_();
  const at::Tensor norm_ = at::randn({19}).requires_grad_();
  AdamW optimizer_{{{"matrix", matrix_}, {"norm", norm_}}, kOptions};
};

TEST_F(AdamWTest, FollowsThePaperBeforeAndAfterAReset) {
  for (int phase = 0; phase < 2; ++phase) {
    PlainAdamW matrix{matrix_.detach().to(at::kDouble)};
    PlainAdamW norm{norm_.detach().to(at::kDouble)};
    for (int step = 1; step <= 6; ++step) {
      const double deviation = step % 2 == 0 ? 10 : 0.01;  // Clipped, and not.
      const at::Tensor a = matrix_.grad().normal_(0, deviation).to(at::kDouble);
      const at::Tensor b = norm_.grad().normal_(0, deviation).to(at::kDouble);
      const double length = (a.square().sum() + b.square().sum()).sqrt().item<double>();
      const double scale = std::min(1.0, kOptions.max_grad_norm / length);
      matrix.Step(a * scale, step, kOptions.weight_decay);
      norm.Step(b * scale, step, 0);

      EXPECT_THAT(optimizer_.Step(kRate), IsOkAndHolds(testing::DoubleNear(length, 1e-5 * length)));
      EXPECT_TRUE(matrix_.to(at::kDouble).allclose(matrix.value, 0, 1e-5));
      EXPECT_TRUE(norm_.to(at::kDouble).allclose(norm.value, 0, 1e-5));
    }
    optimizer_.Reset();
  }
}

TEST_F(AdamWTest, NeverAppliesAGradientThatIsNotFinite) {
  const at::Tensor before = matrix_.detach().clone();
  for (const double value : {NAN, INFINITY}) {
    norm_.grad()[3].fill_(value);
    EXPECT_THAT(optimizer_.Step(kRate).status().message(), testing::HasSubstr("not finite"));
  }
  EXPECT_TRUE(matrix_.equal(before));
  for (const NamedTensor& state : optimizer_.State()) EXPECT_FALSE(state.value.any().item<bool>()) << state.name;
}

}  // namespace
}  // namespace baton
