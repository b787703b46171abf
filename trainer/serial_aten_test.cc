#include "trainer/serial_aten.h"

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>

#include <atomic>

#include "base/testing.h"
#include "model/kernels/custom_gradient.h"
#include "model/kernels/parallel_for.h"

namespace baton {
namespace {

int PartsOfAKernel() {
  std::atomic<int> parts = 0;
  ParallelFor(/*count=*/100, /*grain=*/1, [&](int64_t, int64_t) { ++parts; });
  return parts;
}

TEST(SerialAtenTest, GivesTheSumsOfOneThreadAndLeavesKernelsTheirThreads) {
  const int usual_threads = at::get_num_threads();
  const at::Tensor values = at::arange(300'001, at::kFloat).sin();
  const auto sums = [&](int threads) {
    at::set_num_threads(threads);
    const int parts = PartsOfAKernel();
    const SerialAten serial(/*active=*/true);
    const at::Tensor scale = at::ones({1}).requires_grad_();
    const at::Tensor copy = scale.detach().clone();
    AttachGradient({scale}, {copy}, {}, [&](const Tensors&, const Tensors& gradients) {
      EXPECT_EQ(PartsOfAKernel(), parts);
      return gradients;
    });
    const at::Tensor sum = values.mul(copy).sum();
    EXPECT_EQ(PartsOfAKernel(), parts);
    sum.backward();
    return std::tuple(sum.item<float>(), scale.grad().item<float>(), values.dot(values).item<float>());
  };
  const auto expected = sums(1);
  for (const int threads : {2, 3, 5}) EXPECT_EQ(sums(threads), expected) << threads << " threads";
  at::set_num_threads(usual_threads);
}

}  // namespace
}  // namespace baton
