// The node's end of a machine's serial port, which outlasts any one run of QEMU.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/unique_fd.h"
#include "sandbox/vm/link/multiplexer.h"

namespace baton::vm {

// It has a thread of its own, and starts out held. Thread-safe.
class Port {
 public:
  enum class State { kOpen, kHungUp, kBrokenByGuest, kClosed };
  enum class Awakening { kSame, kLoaded, kNewMachine };

  // `on_silence` is called on that thread twice a second, while the machine says nothing.
  explicit Port(std::function<void()> on_silence);
  ~Port();

  // An invalid one is for a held machine whose QEMU is about to end.
  void Connect(UniqueFd socket);

  // A new non-blocking connection to the guest. Invalid once the port has ended.
  absl::StatusOr<UniqueFd> Dial();

  template <typename Message>
  void Send(Message message) {
    const absl::MutexLock lock(mutex_);
    link_.Send(std::move(message));
    Ring();
  }

  void Wake(Awakening how);
  void Hold();

  // Each returns early once the port has ended. The second gives the answer to Boot: an error, or "".
  bool AwaitHeld(absl::Duration patience);
  std::optional<std::string> AwaitBoot(absl::Duration patience);

  // Closes every stream. The first reason stays.
  void End(State reason);
  State state() const;

  int64_t memory_kills() const;

 private:
  void Run();
  void Ring() const;
  void Handle(const wire::Frame& frame) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndLocked(State reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::function<void()> on_silence_;
  const UniqueFd bell_;
  const int64_t node_;
  mutable absl::Mutex mutex_;
  Multiplexer link_ ABSL_GUARDED_BY(mutex_);
  State state_ ABSL_GUARDED_BY(mutex_) = State::kOpen;
  // Streams and holds count on from `node_`, so nothing that was meant for an earlier node is taken for ours.
  int64_t last_number_ ABSL_GUARDED_BY(mutex_) = node_;
  int64_t awaited_hold_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<std::string> boot_error_ ABSL_GUARDED_BY(mutex_);
  int64_t memory_kills_ ABSL_GUARDED_BY(mutex_) = 0;
  std::thread thread_;
};

}  // namespace baton::vm
