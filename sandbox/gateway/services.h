// A gateway's gRPC services.
#pragma once

#include <memory>
#include <vector>

#include "sandbox/gateway/dispatcher.h"
#include "sandbox/gateway/node_call.h"
#include "sandbox/gateway/node_table.h"

namespace baton::gateway {

// What it refers to must outlive the services.
struct Switchboard {
  Door door;
  NodeTable& table;
  Dispatcher& dispatcher;
};

// proto::SandboxNode.
std::unique_ptr<grpc::Service> NewNodeForwarder(const Switchboard& board);

// proto::SandboxProcesses, SandboxFiles, FnCall, SandboxBlobs and Gateway.
std::vector<std::unique_ptr<grpc::Service>> NewSessionForwarders(const Switchboard& board);

}  // namespace baton::gateway
