// A node behind gRPC.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "sandbox/platform.h"

namespace baton::sandbox {

struct ServerOptions {
  std::filesystem::path socket;
  std::filesystem::path state;  // Created if it is missing. Only one node uses it at a time.
  PlatformOptions platform;
  absl::Duration idle_limit;
};

// Adopts the sandboxes of a node that was killed, then serves until it is shut down, idle or sent SIGTERM or SIGINT,
// and ends them all. Returns OK at once if another node has the state folder. Call it before the process has threads.
absl::Status Serve(const ServerOptions& options);

}  // namespace baton::sandbox
