// Between the relay's values and the kernel's.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <string>

#include "base/egress/address.h"

namespace baton::network {

using egress::Address;
using egress::Endpoint;

class SocketAddress {
 public:
  SocketAddress() = default;
  explicit SocketAddress(const Endpoint& endpoint);

  sockaddr* get() { return &storage_.any; }
  int family() const { return storage_.any.sa_family; }
  socklen_t size() const { return family() == AF_INET ? sizeof storage_.v4 : sizeof storage_.v6; }
  std::string bytes() const { return {reinterpret_cast<const char*>(&storage_), size()}; }
  Endpoint endpoint() const;

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } storage_{};
};

bool SetOption(int socket, int level, int option, int value);
int GetOption(int socket, int option);  // Of SOL_SOCKET. -1 on failure.

// Whether closing sends a reset, which tells the peer that what it has read is not all there was.
void SetResetOnClose(int socket, bool reset);

// Whether the kernel would deliver to this machine itself. True if it cannot be asked. No packet is sent.
bool IsOwnAddress(const Address& address);

}  // namespace baton::network
