// Hosts' addresses, and where the sandbox service listens.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::sandbox {

// The numeric addresses of a host: those of IPv4, or if it has none those of IPv6. InvalidArgument if it is unknown.
absl::StatusOr<std::vector<std::string>> AddressesOf(const std::string& name);

// "HOST:PORT", with an IPv6 address in brackets.
std::string JoinHostAndPort(const std::string& host, int port);

struct ListeningHost {
  std::string address;  // Numeric.
  bool is_loopback = false;

  // `name` is a host's name or an address. InvalidArgument if it means nothing here.
  static absl::StatusOr<ListeningHost> Find(const std::string& name);

  // "127.0.0.1:80" or "[::1]:80", at which this machine reaches it.
  std::string LocalEndpoint(int port) const;
  // The same, but that "any address" stays as it is.
  std::string Endpoint(int port) const;

  // Says why the port cannot be listened on, also if its holder would share it through SO_REUSEPORT.
  absl::Status CheckPort(int port) const;
};

}  // namespace baton::sandbox
