// Makes one TCP connection in the node's own network.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/egress/address.h"
#include "base/unique_fd.h"
#include "sandbox/network/event_loop.h"

namespace baton::network {

// It checks no rule. Destruction abandons it.
class Outbound {
 public:
  // Gets the socket and the address that answered, or an invalid socket. It may destroy this, and Start may call it.
  using Done = std::function<void(UniqueFd, const egress::Address&)>;

  // Tries `addresses` in order. With a `proxy_request`, they are an HTTP proxy's, which must grant it.
  Outbound(EventLoop& loop, const std::vector<egress::Address>& addresses, uint16_t port, std::string proxy_request,
           Done done);
  void Start();

 private:
  void OnConnected();
  void OnProxyReply();
  void Finish(bool connected);

  EventLoop& loop_;
  std::vector<egress::Address> untried_;
  egress::Endpoint trying_;
  const std::string proxy_request_;
  std::optional<std::string> proxy_reply_;  // From when the request is sent.
  Done done_;
  std::optional<EventLoop::Watch> socket_;
  std::optional<EventLoop::Timer> patience_;
};

}  // namespace baton::network
