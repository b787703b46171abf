#include "sandbox/guest_link.h"

#include <poll.h>

namespace baton::sandbox {

void GuestLink::CheckCancelled() {
  if (cancelled_()) state_ = State::kCancelled;
}

void GuestLink::NoteEndOfStream() {
  if (state_ == State::kOpen) state_ = State::kClosed;
}

wire::Channel::Waiter GuestLink::Waiter() {
  return [this](int fd, short events) {
    constexpr int kCancelCheckMillis = 100;
    for (pollfd watched{.fd = fd, .events = events}; state_ == State::kOpen;) {
      if (::poll(&watched, 1, kCancelCheckMillis) > 0) return true;
      // Counting waits, not reading the clock, forgives the time that this process or the machine was suspended.
      if (!freezer_.Has(Freezer::kPaused) && !freezer_.Has(Freezer::kSnapshot)) {
        patience_ -= absl::Milliseconds(kCancelCheckMillis);
      }
      if (patience_ < absl::ZeroDuration()) state_ = State::kOverdue;
      CheckCancelled();
    }
    return false;
  };
}

std::optional<wire::Frame> GuestLink::Receive() {
  if (state_ != State::kOpen) return std::nullopt;
  std::optional<wire::Frame> frame = enclosure_.guest().Receive(Waiter());
  if (!frame) NoteEndOfStream();
  return frame;
}

}  // namespace baton::sandbox
