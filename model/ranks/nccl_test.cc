#include "model/ranks/nccl.h"

#include <ATen/ops/arange.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <cstdlib>

#include "base/files.h"
#include "base/testing.h"
#include "model/ranks/gloo.h"

namespace baton {
namespace {

// Without a GPU, its worth is that it links against the real NCCL.
TEST(NcclTest, OneRankGetsItsOwnValuesOrAnErrorWithoutAGpu) {
  ::setenv("NCCL_SOCKET_IFNAME", "=lo", /*replace=*/1);
  const ScratchFolder scratch;
  ASSERT_OK_AND_ASSIGN(const GlooListener listener, GlooListener::Listen("127.0.0.1"));
  ASSERT_OK_AND_ASSIGN(const auto host, listener.Connect(scratch.path() / "addresses", 0, 1, absl::Minutes(1)));
  const at::Device device(at::kCUDA, 0);
  const auto gpus = ConnectNccl(*host, device);
  if (!c10::impl::hasDeviceGuardImpl(at::kCUDA) || c10::impl::getDeviceGuardImpl(at::kCUDA)->deviceCount() == 0) {
    EXPECT_THAT(gpus.status().message(), testing::StartsWith("connecting the ranks' GPUs failed"));
    return;
  }
  ASSERT_OK(gpus);
  const at::Tensor expected = at::arange(6, at::kFloat).view({3, 2}), values = expected.to(device);
  (*gpus)->Broadcast(values, 0);
  (*gpus)->Reduce(values, 0);
  (*gpus)->AllReduce(values);
  const std::array<int64_t, 1> rows = {3};
  EXPECT_TRUE((*gpus)->AllToAll(values, rows, rows).cpu().equal(expected));
}

}  // namespace
}  // namespace baton
