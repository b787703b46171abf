// One request to a guest, whose answer is awaited in the event loop.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "sandbox/guest/wire.h"
#include "sandbox/network/event_loop.h"

namespace baton::network {

class GuestCall {
 public:
  // It gets nothing if the guest hung up or sent less than a frame. It may destroy the call.
  using Done = std::function<void(std::optional<wire::Frame>)>;

  // `connection` is new. On false, `done` is never called.
  template <typename Request>
  bool Start(EventLoop& loop, UniqueFd connection, Request request, Done done) {
    return Start(loop, std::move(connection), Request::kType, wire::Encode(std::move(request)), std::move(done));
  }

 private:
  bool Start(EventLoop& loop, UniqueFd connection, uint32_t type, const std::string& body, Done done);

  std::optional<EventLoop::Watch> watch_;
};

}  // namespace baton::network
