// Sandboxes that wait for a stateless call. Each is used once.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "sandbox/session/conversation.h"

namespace baton::sandbox::session {

// A pool grows whenever a call finds it empty, and shrinks whenever a sandbox has waited in vain. Thread-safe.
class CallPools {
 public:
  struct Recipe {
    proto::SandboxSpec spec;
    std::vector<std::string> interpreter;  // For WarmUp. Empty if there is none.
  };

  // Destruction destroys the sandbox.
  struct Box {
    ~Box();

    std::shared_ptr<Node> node;
    proto::SandboxRef sandbox;
    std::optional<Conversation> conversation;  // With an open session.
    absl::Time created;
  };

  // Nothing else may use `node`.
  explicit CallPools(std::shared_ptr<Node> node);
  ~CallPools();

  // Creates one, with no interpreter, if none is ready. A recipe with files has no pool.
  absl::StatusOr<std::unique_ptr<Box>> Take(const Recipe& recipe);

  // Destroys it later, unless too many are waiting for that, and has the pools refilled.
  void Discard(std::unique_ptr<Box> box);

 private:
  struct Pool {
    std::string key;
    Recipe recipe;
    size_t wanted = 0;
    size_t coming = 0;
    std::deque<std::unique_ptr<Box>> ready;  // Oldest first.
  };

  absl::StatusOr<std::unique_ptr<Box>> Create(const proto::SandboxSpec& spec);
  absl::StatusOr<std::unique_ptr<Box>> CreateWarm(const Recipe& recipe);
  std::unique_ptr<Box> TakeReady(const Recipe& recipe);
  void Shrink(Pool& pool) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Age() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool RefillOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool DestroyOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work(bool refills);

  const std::shared_ptr<Node> node_;
  const size_t largest_pool_;
  const std::string id_prefix_;  // The node may have adopted the sandboxes of an earlier process.
  std::atomic<uint64_t> next_id_ = 0;
  std::atomic<bool> closing_ = false;

  absl::Mutex mutex_;
  absl::CondVar has_work_;
  std::list<std::shared_ptr<Pool>> pools_ ABSL_GUARDED_BY(mutex_);  // The latest first.
  std::deque<std::unique_ptr<Box>> used_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> workers_;  // Last, so that they are joined first.
};

}  // namespace baton::sandbox::session
