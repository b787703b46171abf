#include "model/kernels/matmul/machine_limits.h"

#include <atomic>
#include <cstring>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "model/kernels/highway_targets.h"
#include "model/kernels/matmul/packed_matrix.h"
#include "model/kernels/parallel_tasks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/matmul/machine_limits.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
using Vector = hn::Vec<decltype(kFloats)>;

// Several streams side by side keep more reads in flight than one does.
float ReadAll(const float* floats, int64_t count) {
  constexpr int kStreams = 4;
  const int64_t length = count / kStreams;
  Vector seen = hn::Zero(kFloats);
  for (int64_t i = 0; i < length; i += kLanes) {
    Vector row = hn::Zero(kFloats);
    HWY_UNROLL(4) for (int s = 0; s < kStreams; ++s) row = hn::Or(row, hn::Load(kFloats, floats + s * length + i));
    seen = hn::Or(seen, row);
  }
  return hn::ReduceSum(kFloats, seen);
}

// Independent chains in registers, enough to fill every pipe. Returns the operations done.
int64_t MultiplyAndAdd(float factor, std::atomic<float>* result) {
  constexpr int kChains = 12;
  constexpr int64_t kSteps = 1 << 15;
  const Vector factors = hn::Set(kFloats, factor);
  Vector chains[kChains];
  HWY_UNROLL(12) for (int i = 0; i < kChains; ++i) chains[i] = hn::Set(kFloats, static_cast<float>(i));
  for (int64_t step = 0; step < kSteps; ++step) {
    HWY_UNROLL(12) for (int i = 0; i < kChains; ++i) chains[i] = hn::MulAdd(chains[i], factors, factors);
  }
  HWY_UNROLL(12) for (int i = 1; i < kChains; ++i) chains[0] = hn::Add(chains[0], chains[i]);
  *result = hn::ReduceSum(kFloats, chains[0]);
  return kSteps * 2 * kChains * kLanes;
}

}  // namespace
}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {

HWY_EXPORT(ReadAll);
HWY_EXPORT(MultiplyAndAdd);

namespace {

constexpr int64_t kTaskBytes = 1 << 20;
constexpr int64_t kArithmeticTasksOfAThread = 64;

// `task` returns how much it did.
double Rate(int64_t tasks, absl::FunctionRef<int64_t(int64_t)> task) {
  std::atomic<int64_t> done = 0;
  const absl::Time start = absl::Now();
  ParallelTasks(tasks, /*worth_threads=*/true, [&](int64_t i) { done += task(i); });
  return static_cast<double>(done) / absl::ToDoubleSeconds(absl::Now() - start);
}

}  // namespace

LimitProbe::LimitProbe(int64_t bytes) : bytes_(bytes), memory_(AllocatePackedMemory(bytes)) {
  CHECK(memory_ != nullptr) << "no memory to measure bandwidth on";
  std::memset(memory_.get(), 1, bytes);  // Pages that were never written are all the same page.
}

MachineLimits LimitProbe::Measure() const {
  std::atomic<float> result;  // Keeps the work from being optimised away.
  const auto read = [&](int64_t task) {
    const auto* floats = reinterpret_cast<const float*>(memory_.get() + task * kTaskBytes);
    result = HWY_DYNAMIC_DISPATCH(ReadAll)(floats, kTaskBytes / sizeof(float));
    return kTaskBytes;
  };
  const auto multiply = [&](int64_t) { return HWY_DYNAMIC_DISPATCH(MultiplyAndAdd)(0.5F, &result); };
  return {.bytes_per_second = Rate(bytes_ / kTaskBytes, read),
          .flops = Rate(kArithmeticTasksOfAThread * ThreadCount(), multiply)};
}

}  // namespace baton
#endif
