// The first packet of a connection that a sandbox's program is making, as sandbox/guest/relay_routes.h catches it.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>

#include "base/egress/address.h"

namespace baton::network {

// A repeated packet gives an equal value.
struct Syn {
  // Never blocks. Empty if nothing well-formed is waiting.
  static std::optional<Syn> Receive(int raw_socket);

  // Has the program's connect fail with ECONNREFUSED.
  void Refuse(int raw_socket) const;

  auto operator<=>(const Syn&) const = default;

  egress::Endpoint client;
  egress::Endpoint server;
  uint32_t sequence = 0;
};

}  // namespace baton::network
