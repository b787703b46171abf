#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/kernels/cuda/block.h"
#include "model/kernels/cuda/self_check.h"
#include "model/kernels/cuda/tensor_kernels.h"
#include "model/kernels/twins.h"

namespace baton::cuda {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr int kFewThreads = 3;

std::vector<std::string> Faults(const Launcher& launch, uint64_t seed = 0) {
  DeviceKernels kernels = MakeKernels(at::kCPU, launch);
  std::vector<std::string> faults;
  for (const KernelVerdict& verdict : CheckKernels(kernels, seed)) {
    if (!verdict.fault.empty()) faults.push_back(verdict.kernel + ": " + verdict.fault);
  }
  return faults;
}

// Emulates the kernels, with the arguments of one of them spoiled.
template <typename Arguments>
Launcher Spoiled(void (*spoil)(Arguments&)) {
  return [spoil](Call call, int64_t blocks) {
    if (auto* arguments = std::get_if<Arguments>(&call)) spoil(*arguments);
    EmulatedLauncher(kFewThreads)(call, blocks);
  };
}

TEST(CudaKernels, AgreeWithTheirTwinsInBlocksOfFullSize) {
  EXPECT_THAT(Faults(EmulatedLauncher(kMaxThreads)), IsEmpty());
}

TEST(CudaKernels, AgreeWithTheirTwinsOnOtherInputsAndThreadCounts) {
  for (int seed = 1; seed <= 8; ++seed) EXPECT_THAT(Faults(EmulatedLauncher(seed), seed), IsEmpty()) << seed;
}

TEST(CudaKernels, TakeEmptyInputs) {
  const DeviceKernels kernels = MakeKernels(at::kCPU, [](const Call&, int64_t) { FAIL() << "CUDA refuses no blocks"; });
  EXPECT_THAT(kernels.pack_rows(at::empty({0, 32}), kIndexFormat).sizes(), ElementsAre(0, 17));
  EXPECT_THAT(kernels.draw_tokens(at::empty({0, 5}), {}), IsEmpty());
}

TEST(CudaKernels, NeverDrawATokenOfNoWeight) {
  const at::Tensor logits = at::zeros({1, 7}).fill_(-1000);
  logits[0].slice(0, 2, 5).zero_();
  const std::vector<TokenDraw> draws = {{0, 1, 1, 0}, {0, 1, 1, 1 - 0x1p-53}, {0, 1e-42F, 1e-9F, 0.99}};
  const std::vector<DrawnToken> drawn = MakeKernels(at::kCPU, EmulatedLauncher(kFewThreads)).draw_tokens(logits, draws);
  EXPECT_THAT((std::vector{drawn[0].token, drawn[1].token, drawn[2].token}), ElementsAre(2, 4, 2));
  EXPECT_EQ(drawn[2].top_p_size, 1);
}

TEST(SelfCheck, FindsEachWrongKernelAndNoOther) {
  EXPECT_THAT(Faults(Spoiled<PackCall>([](PackCall& call) { call.format.least_peak *= 2; })),
              ElementsAre(HasSubstr("packing: it differs")));
  EXPECT_THAT(Faults(Spoiled<PagedAttentionCall>([](PagedAttentionCall& call) { call.values = call.keys; })),
              ElementsAre(HasSubstr("paged attention: it differs")));
  EXPECT_THAT(Faults(Spoiled<SparseAttentionCall>([](SparseAttentionCall& call) { --call.source_count; })),
              ElementsAre(HasSubstr("sparse attention: it differs")));
  EXPECT_THAT(Faults(Spoiled<ScoreCall>([](ScoreCall& call) { --call.heads; })),
              ElementsAre(HasSubstr("indexer top-k: it differs")));
  EXPECT_THAT(Faults(Spoiled<DrawCall>([](DrawCall& call) { --call.vocabulary; })),
              ElementsAre(HasSubstr("sampling: it draws")));
}

TEST(SelfCheck, AWrongKernelIsReplacedWithAWarningAndTheOthersAreUsed) {
  int launches = 0;
  const Launcher spoiled = Spoiled<PackCall>([](PackCall& call) { call.format.element.largest /= 2; });
  const Launcher counted = [&](const Call& call, int64_t blocks) {
    ++launches;
    spoiled(call, blocks);
  };
  EXPECT_THAT(InstallCheckedKernels(MakeKernels(at::kCPU, counted)),
              ElementsAre(HasSubstr("the CUDA kernel for packing failed its check")));
  launches = 0;
  const at::Tensor values = at::arange(64, at::kFloat).view({2, 32}).sin();
  EXPECT_TRUE(PackRows(values, kIndexFormat).equal(twin::PackRows(values, kIndexFormat)));
  EXPECT_EQ(launches, 0);

  const auto attend = [&] {
    return SparseAttention(values.view({1, 2, 32}), at::zeros({2}), {{values, at::arange(2, at::kInt).view({1, 2})}});
  };
  const at::Tensor differentiable = attend();
  EXPECT_EQ(launches, 0);
  const at::NoGradGuard no_grad;
  EXPECT_TRUE(attend().allclose(differentiable, 1e-4, 1e-5));
  EXPECT_EQ(launches, 1);
  InstalledKernels() = {};
}

TEST(SelfCheck, AKernelThatCannotBeLaunchedIsReplacedToo) {
  const std::vector<std::string> faults = Faults([](const Call&, int64_t) { throw std::runtime_error("no image"); });
  EXPECT_EQ(faults.size(), 5);
  EXPECT_THAT(faults, ::testing::Each(HasSubstr(": no image")));
}

}  // namespace
}  // namespace baton::cuda
