#pragma once

#include <memory>

#include "sandbox/node_service.h"

namespace baton::sandbox::session {

// proto::SandboxProcesses.
std::unique_ptr<grpc::Service> NewProcessService(NodeFinder find_node);

}  // namespace baton::sandbox::session
