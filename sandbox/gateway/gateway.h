// `baton sandbox gateway`: many nodes behind the APIs of one sandbox service.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "sandbox/gateway/node_watcher.h"
#include "sandbox/service/front.h"

namespace baton::gateway {

struct GatewayOptions {
  sandbox::FrontOptions front;
  NodeSources nodes;
};

// Listens once it has tried each node, and serves until SIGTERM, SIGINT or SIGHUP. The sandboxes live on. Call it
// before the process has threads.
absl::Status RunGateway(const GatewayOptions& options,
                        const std::function<void(const sandbox::FrontAddresses&)>& on_listening);

}  // namespace baton::gateway
