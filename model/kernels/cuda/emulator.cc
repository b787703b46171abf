#include "model/kernels/cuda/emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/log/check.h"
#include "model/kernels/cuda/bodies.h"

namespace baton::cuda {
namespace {

constexpr size_t kStackBytes = 32 << 10;

class EmulatedBlock {
 public:
  EmulatedBlock(const Call& call, int threads)
      : call_(call), threads_(threads), stacks_(std::make_unique_for_overwrite<char[]>(threads * kStackBytes)) {}

  void Run(int64_t index) {
    running_ = this;
    index_ = index;
    finished_ = 0;
    std::memset(&shared_, 0xff, sizeof(shared_));
    for (size_t i = 0; i < threads_.size(); ++i) Prepare(threads_[i], &stacks_[i * kStackBytes]);
    const int count = threads_.size();
    while (finished_ == 0) {
      for (int i = 0; i < count; ++i) Resume(index % 2 == 0 ? i : count - 1 - i);
    }
    CHECK_EQ(finished_, count) << "some threads wait at a barrier that others never reach";
  }

 private:
  [[gnu::noinline]] void Prepare(ucontext_t& thread, char* stack) {
    CHECK_EQ(getcontext(&thread), 0);
    thread.uc_stack = {.ss_sp = stack, .ss_size = kStackBytes};
    thread.uc_link = &scheduler_;
    makecontext(&thread, Start, 0);
  }

  [[gnu::noinline]] void Resume(int thread) {
    thread_ = thread;
    swapcontext(&scheduler_, &threads_[thread]);
  }

  static void Start() {
    EmulatedBlock& self = *running_;
    const Block block{self.index_, self.thread_, static_cast<int>(self.threads_.size()), self.shared_, Barrier};
    std::visit([&](const auto& arguments) { RunThread(block, arguments); }, self.call_);
    ++self.finished_;
  }

  static void Barrier() { swapcontext(&running_->threads_[running_->thread_], &running_->scheduler_); }

  static inline thread_local EmulatedBlock* running_ = nullptr;

  const Call& call_;
  std::vector<ucontext_t> threads_;
  std::unique_ptr<char[]> stacks_;
  ucontext_t scheduler_;
  Shared shared_;
  int64_t index_ = 0;
  int thread_ = 0;
  int finished_ = 0;
};

}  // namespace

void Emulate(const Call& call, int64_t blocks, int most_threads) {
  const int threads = std::visit([]<typename Arguments>(const Arguments&) { return Arguments::kThreads; }, call);
  EmulatedBlock block(call, std::min(threads, most_threads));
  for (int64_t index = 0; index < blocks; ++index) block.Run(index);
}

}  // namespace baton::cuda
