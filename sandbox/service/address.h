// Where the sandbox service listens.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace baton::sandbox {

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
