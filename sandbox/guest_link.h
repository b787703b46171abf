#pragma once

#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "absl/time/time.h"
#include "sandbox/freezer.h"
#include "sandbox/guest/wire.h"

namespace baton::sandbox {

// The node's end of the conversation with a guest, which may keep it waiting only so long. Calls fail silently, and all
// do once one has: `state` says why. Not thread-safe.
class GuestLink {
 public:
  enum class State { kOpen, kClosed, kGarbled, kOverdue, kCancelled };

  // For the guest's own work, such as killing processes and replacing the shell, on a machine that may be overloaded.
  static constexpr absl::Duration kGrace = absl::Seconds(60);

  // `enclosure` and `freezer` must outlive the link. Paused time uses up no patience.
  GuestLink(Enclosure& enclosure, const Freezer& freezer, std::function<bool()> cancelled)
      : enclosure_(enclosure), freezer_(freezer), cancelled_(std::move(cancelled)) {}

  State state() const { return state_; }
  void set_state(State state) { state_ = state; }
  // Asks the caller, whose wish overrides any other state.
  void CheckCancelled();

  // The guest has kGrace from the start of each request, and whatever Allow adds.
  template <typename Request>
  void Send(Request request, std::span<const int> fds = {}) {
    patience_ = kGrace;
    if (state_ == State::kOpen && !enclosure_.guest().Send(std::move(request), fds, Waiter())) NoteEndOfStream();
  }
  void Allow(absl::Duration time) { patience_ += time; }
  std::optional<wire::Frame> Receive();
  // For those who use the channel themselves.
  wire::Channel::Waiter Waiter();

 private:
  void NoteEndOfStream();

  Enclosure& enclosure_;
  const Freezer& freezer_;
  std::function<bool()> cancelled_;
  absl::Duration patience_ = kGrace;
  State state_ = State::kOpen;
};

}  // namespace baton::sandbox
