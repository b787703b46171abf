#include "model/kernels/parallel_for.h"

#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <utility>

#include "absl/log/check.h"

namespace baton {
namespace {

using RangeBody = absl::FunctionRef<void(int64_t, int64_t)>;

constexpr int64_t kCacheLineBytes = 64;

void TorchParallelFor(int64_t count, int64_t grain, RangeBody body) {
  const auto call = [](int64_t begin, int64_t end, void* context) { (*static_cast<RangeBody*>(context))(begin, end); };
  CHECK_EQ(torch_parallel_for(0, count, grain, call, &body), AOTI_TORCH_SUCCESS);
}

// A leader, and the threads that stand by for it.
class Crew {
 public:
  explicit Crew(int threads) : threads_(threads) {}

  // These three are the leader's.
  void Run(int64_t count, int64_t grain, RangeBody body) {
    const int64_t parts = std::min<int64_t>(threads_, (count + grain - 1) / grain);
    if (parts == 1) return body(0, count);
    job_ = {.body = &body, .count = count, .parts = parts};
    unfinished_.store(parts, std::memory_order_relaxed);
    unclaimed_.store(parts, std::memory_order_release);
    WorkUntil([this] { return unfinished_.load(std::memory_order_acquire) == 0; });
  }

  void ReadAheadFrom(const void* start) {
    ahead_.store(static_cast<const char*>(start), std::memory_order_relaxed);
    bytes_read_.store(0, std::memory_order_release);
  }

  void Dismiss() { dismissed_.store(true, std::memory_order_relaxed); }

  void StandBy() {
    WorkUntil([this] { return dismissed_.load(std::memory_order_relaxed); });
  }

 private:
  struct Job {
    const RangeBody* body;
    int64_t count;
    int64_t parts;
  };

  template <typename Condition>
  void WorkUntil(const Condition& done) {
    // After some tens of microseconds, the thread that we wait for may itself be waiting for this core.
    constexpr int64_t kSpinsBeforeYielding = 1 << 10;
    for (int64_t spins = 0; !done();) {
      spins = RunPart() || ReadAhead() ? 0 : spins + 1;
      if (spins > 0) __builtin_ia32_pause();
      if (spins > kSpinsBeforeYielding) std::this_thread::yield();
    }
  }

  // An exception would leave the leader waiting for ever.
  bool RunPart() noexcept {
    int64_t left = unclaimed_.load(std::memory_order_relaxed);
    if (left == 0 || !unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) return false;
    // The job cannot change while one of its parts is unfinished.
    const int64_t part = job_.parts - left;
    (*job_.body)(job_.count* part / job_.parts, job_.count * (part + 1) / job_.parts);
    unfinished_.fetch_sub(1, std::memory_order_release);
    return true;
  }

  // Takes under a microsecond. Several streams side by side keep more reads in flight than one does.
  bool ReadAhead() {
    constexpr int64_t kStreamBytes = 4096, kStepBytes = 4 * kStreamBytes;
    if (bytes_read_.load(std::memory_order_relaxed) >= kReadAheadBytes) return false;
    const int64_t offset = bytes_read_.fetch_add(kStepBytes, std::memory_order_acquire);
    if (offset >= kReadAheadBytes) return false;
    const volatile char* start = ahead_.load(std::memory_order_relaxed) + offset;
    for (const volatile char* line = start; line < start + kStreamBytes; line += kCacheLineBytes) {
      [[maybe_unused]] const char bytes[] = {line[0], line[kStreamBytes], line[2 * kStreamBytes],
                                             line[3 * kStreamBytes]};
    }
    return true;
  }

  const int threads_;
  alignas(kCacheLineBytes) Job job_{};
  std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<int64_t> unfinished_ = 0;
  std::atomic<bool> dismissed_ = false;
  alignas(kCacheLineBytes) std::atomic<const char*> ahead_ = nullptr;
  std::atomic<int64_t> bytes_read_ = kReadAheadBytes;
};

// Null while this thread runs a part, so that a call within it stays on this thread.
thread_local Crew* crew_of_this_thread = nullptr;

}  // namespace

void ParallelFor(int64_t count, int64_t grain, RangeBody body) {
  if (crew_of_this_thread == nullptr || count <= 0) return TorchParallelFor(count, grain, body);
  Crew* crew = std::exchange(crew_of_this_thread, nullptr);
  crew->Run(count, std::max<int64_t>(grain, 1), body);
  crew_of_this_thread = crew;
}

int ThreadCount() {
  uint32_t threads = 1;
  CHECK_EQ(torch_get_num_threads(&threads), AOTI_TORCH_SUCCESS);
  return static_cast<int>(threads);
}

void WithThreadsStandingBy(absl::FunctionRef<void()> body) {
  const int threads = ThreadCount();
  if (threads == 1 || crew_of_this_thread != nullptr) return body();
  Crew crew(threads);
  std::exception_ptr failure;
  // OpenMP gives the first part to the calling thread.
  TorchParallelFor(threads, 1, [&](int64_t begin, int64_t) {
    if (begin > 0) return crew.StandBy();
    crew_of_this_thread = &crew;
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    crew_of_this_thread = nullptr;
    crew.Dismiss();
  });
  if (failure) std::rethrow_exception(failure);
}

void ReadAheadWhenIdle(const void* start) {
  if (crew_of_this_thread != nullptr) crew_of_this_thread->ReadAheadFrom(start);
}

}  // namespace baton
