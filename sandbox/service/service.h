// `baton sandbox serve`: this machine's sandboxes, for many clients, over gRPC and HTTP.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sandbox/platform.h"
#include "sandbox/service/owners.h"
#include "sandbox/service/quota.h"

namespace baton::sandbox {

struct ServiceOptions {
  std::string host = "127.0.0.1";
  int port = 8642;  // For HTTP. 0: any.
  int grpc_port = 0;
  std::vector<std::string> keys;  // None: anyone may call, which only loopback allows.
  std::filesystem::path state;
  PlatformOptions platform;
  Quota quota;
  std::vector<std::string> deny;  // Network rules that no client can override.
  OwnerLimits owners;
};

struct ServiceAddresses {
  std::string url;   // "http://127.0.0.1:8642"
  std::string grpc;  // "127.0.0.1:40000"
  int port = 0;
  int grpc_port = 0;
  std::vector<std::string> unenforced;  // As in proto::ClaimReply.
};

// Adopts the sandboxes of a service that was killed, then serves until SIGTERM, SIGINT or SIGHUP, and ends them all.
// Call it before the process has threads.
absl::Status RunService(const ServiceOptions& options,
                        const std::function<void(const ServiceAddresses&)>& on_listening);

}  // namespace baton::sandbox
