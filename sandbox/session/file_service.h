#pragma once

#include <memory>

#include "sandbox/node_service.h"

namespace baton::sandbox::session {

// proto::SandboxFiles.
std::unique_ptr<grpc::Service> NewFileService(NodeFinder find_node);

}  // namespace baton::sandbox::session
