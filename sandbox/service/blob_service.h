#pragma once

#include <functional>
#include <memory>

#include "sandbox/node_service.h"
#include "sandbox/service/owners.h"

namespace baton::sandbox {

// The owner that a call is for, or why it is refused.
using OwnerFinder = std::function<absl::StatusOr<std::shared_ptr<Owner>>(const grpc::ServerContext& call)>;

// proto::SandboxBlobs.
std::unique_ptr<grpc::Service> NewBlobService(OwnerFinder find_owner);

}  // namespace baton::sandbox
