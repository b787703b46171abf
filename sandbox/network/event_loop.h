// One thread that waits for descriptors, timers and work from other threads.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace baton::network {

// Watches and timers belong to the loop's thread. A callback may destroy its own, or any other.
class EventLoop {
 public:
  using Callback = std::function<void()>;

  // Thread-safe. It may outlive the loop, and then runs nothing.
  class Mailbox {
   public:
    void Post(Callback work);

   private:
    friend EventLoop;
    UniqueFd bell_;
    absl::Mutex mutex_;
    std::vector<Callback> posted_ ABSL_GUARDED_BY(mutex_);
  };

  // Owns a descriptor, and calls back for as long as it is ready.
  class Watch {
   public:
    using OnReady = std::function<void(uint32_t events)>;

    Watch(EventLoop& loop, UniqueFd fd, OnReady on_ready);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    int fd() const { return fd_.get(); }
    // `events` are epoll's. With none, not even an error calls back. False if the kernel has no room.
    bool Await(uint32_t events);
    UniqueFd Release();

   private:
    EventLoop& loop_;
    UniqueFd fd_;
    const uint64_t id_;
    uint32_t events_ = 0;
  };

  class Timer {
   public:
    Timer(EventLoop& loop, absl::Duration delay, Callback on_time);
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { loop_.timers_.erase(key_); }

   private:
    EventLoop& loop_;
    const std::pair<absl::Time, uint64_t> key_;
  };

  static absl::StatusOr<std::unique_ptr<EventLoop>> Start();
  ~EventLoop();

  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  // From any other thread: runs `work` on the loop's, and waits for it.
  void Call(absl::FunctionRef<void()> work);

 private:
  EventLoop() = default;
  void Run();
  void RunPosted();
  int RunTimers();

  UniqueFd epoll_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  uint64_t last_id_ = 0;  // 0 is the mailbox's.
  std::unordered_map<uint64_t, Watch::OnReady> watches_;
  std::map<std::pair<absl::Time, uint64_t>, Callback> timers_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace baton::network
