// A run's node whose sandboxes are on a sandbox service, or behind gateways.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace baton::sandbox {

struct ProxyOptions {
  std::filesystem::path socket;
  std::filesystem::path state;
  std::filesystem::path blobs;
  absl::Duration idle_limit = absl::Seconds(60);
  std::string service;                          // As RemoteService takes it.
  std::string authorities;                      // PEM text. Empty: the system's.
  std::string key;                              // Empty for a service that has none.
  absl::Duration patience = absl::Seconds(10);  // How long the start, and each call, waits for a connection.
};

// To its clients, this is Serve of sandbox/server.h. It fails before it listens if the service cannot be reached
// (Unavailable) or refuses the key (InvalidArgument). Call it before the process has threads.
absl::Status RunProxy(const ProxyOptions& options);

}  // namespace baton::sandbox
