#pragma once

#include <memory>

#include "sandbox/node_service.h"

namespace baton::sandbox::session {

// proto::FnCall. See NewSessionServices for the arguments.
std::unique_ptr<grpc::Service> NewFnCallService(NodeFinder find_node, std::shared_ptr<Node> own_node);

}  // namespace baton::sandbox::session
