#include "sandbox/session/services.h"

#include <grpcpp/impl/service_type.h>

namespace baton::sandbox {

std::vector<std::unique_ptr<grpc::Service>> NewSessionServices(const NodeFinder&, std::shared_ptr<Node>) { return {}; }

}  // namespace baton::sandbox
