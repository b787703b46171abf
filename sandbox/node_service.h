// Nodes behind gRPC.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "sandbox/node.h"

namespace grpc {
class ServerContext;
class Service;
}  // namespace grpc

namespace baton::sandbox {

// The node that a call is for, or why it is refused.
using NodeFinder = std::function<absl::StatusOr<std::shared_ptr<Node>>(const grpc::ServerContext& call)>;

// proto::SandboxNode.
std::unique_ptr<grpc::Service> NewNodeService(NodeFinder find_node);

}  // namespace baton::sandbox
