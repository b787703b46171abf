#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <utility>

#include "base/thread_pool.h"

namespace baton {

// Computes results on several threads, and hands them over in the order of their submission, on the submitting thread.
// It holds a bounded number of them, so Submit may block.
template <typename Result>
class OrderedWork {
 public:
  OrderedWork(int threads, std::function<void(Result)> deliver)
      : window_(kWindowPerThread * threads), deliver_(std::move(deliver)), pool_(threads) {}

  void Submit(absl::AnyInvocable<Result()> compute) {
    std::packaged_task<Result()> task(std::move(compute));
    pending_.push_back(task.get_future());
    pool_.Schedule(std::move(task));
    if (pending_.size() > window_) DeliverFirst();
  }

  // Results that are still pending at destruction are lost.
  void Finish() {
    while (!pending_.empty()) DeliverFirst();
  }

 private:
  static constexpr size_t kWindowPerThread = 8;

  void DeliverFirst() {
    Result result = pending_.front().get();
    pending_.pop_front();
    deliver_(std::move(result));
  }

  const size_t window_;
  const std::function<void(Result)> deliver_;
  std::deque<std::future<Result>> pending_;
  ThreadPool pool_;
};

}  // namespace baton
