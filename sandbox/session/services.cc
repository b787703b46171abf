#include "sandbox/session/services.h"

#include <grpcpp/impl/service_type.h>

#include <utility>

#include "sandbox/session/file_service.h"
#include "sandbox/session/fncall_service.h"
#include "sandbox/session/process_service.h"

namespace baton::sandbox {

std::vector<std::unique_ptr<grpc::Service>> NewSessionServices(const NodeFinder& find_node,
                                                               std::shared_ptr<Node> fncall_node) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(session::NewProcessService(find_node));
  services.push_back(session::NewFileService(find_node));
  services.push_back(session::NewFnCallService(find_node, std::move(fncall_node)));
  return services;
}

}  // namespace baton::sandbox
