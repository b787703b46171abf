// The services of proto/sandbox_session.proto.
#pragma once

#include <memory>
#include <vector>

#include "sandbox/node_service.h"

namespace baton::sandbox {

// SandboxProcesses, SandboxFiles and FnCall. FnCall asks `find_node` only whether the call is allowed, and keeps its
// sandboxes in `fncall_node`, which nothing else may use. Close the nodes, then shut the server down, then destroy
// these.
std::vector<std::unique_ptr<grpc::Service>> NewSessionServices(const NodeFinder& find_node,
                                                               std::shared_ptr<Node> fncall_node);

}  // namespace baton::sandbox
