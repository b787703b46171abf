// `baton sandbox serve`: this machine's sandboxes, for many clients, over gRPC and HTTP.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sandbox/platform.h"
#include "sandbox/service/front.h"
#include "sandbox/service/owners.h"
#include "sandbox/service/quota.h"

namespace baton::sandbox {

struct ServiceOptions {
  FrontOptions front;
  std::string name;                // To gateways. Empty: one that is made from the host's name and the state folder.
  std::filesystem::path announce;  // A gateway's --nodes-folder, or empty.
  std::string advertise;           // The host in the announcement. Empty: the one that it listens on.
  std::filesystem::path state;
  PlatformOptions platform;
  Quota quota;
  std::vector<std::string> deny;  // Network rules that no client can override.
  OwnerLimits owners;
};

struct StartedService {
  FrontAddresses addresses;
  std::string name;
  std::vector<std::string> unenforced;  // As in proto::ClaimReply.
};

// Adopts the sandboxes of a service that was killed, then serves until SIGTERM, SIGINT or SIGHUP, and ends them all.
// Call it before the process has threads.
absl::Status RunService(const ServiceOptions& options, const std::function<void(const StartedService&)>& on_listening);

}  // namespace baton::sandbox
