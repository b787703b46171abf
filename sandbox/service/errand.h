// The proxy's calls to its service.
#pragma once

#include <grpcpp/server_context.h>

#include <filesystem>
#include <memory>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/sandbox.grpc.pb.h"
#include "sandbox/service/protocol.h"
#include "sandbox/service/remote.h"

namespace baton::sandbox {

using NodeStub = proto::SandboxNode::Stub;
template <typename Stub, typename Request, typename Reply>
using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Reply*);

struct Upstream {
  std::unique_ptr<RemoteService> remote;
  std::string key;
  std::string owner;
  absl::Duration patience;
  std::filesystem::path blobs;  // The job's.
  bool is_gateway = false;
};

// The calls that one piece of work needs. They end with `caller`, or without one after 30 s each.
class Errand {
 public:
  explicit Errand(const Upstream& upstream, const grpc::ServerContext* caller = nullptr)
      : upstream_(upstream), caller_(caller) {}

  // For a gateway: the node that has the sandbox.
  void set_node(std::string node) { node_ = std::move(node); }
  void set_id_is_new(bool is_new) { id_is_new_ = is_new; }

  template <typename Stub, typename Request, typename Reply>
  absl::Status Call(Method<Stub, Request, Reply> method, const Request& request, Reply& reply) {
    return Send([&](const std::shared_ptr<grpc::Channel>& channel, grpc::ClientContext& context) {
      Stub stub(channel);
      return (stub.*method)(&context, request, &reply);
    });
  }

  // The same, with the blobs that the request names sent before, and those of the reply fetched after.
  template <typename Request, typename Reply>
  absl::Status Exchange(Method<NodeStub, Request, Reply> method, const Request& request, Reply& reply) {
    const absl::Status status = Supply(BlobsNamedBy(request), [&] { return Call(method, request, reply); });
    return status.ok() ? Download(BlobsNamedBy(reply)) : status;
  }

 private:
  absl::Status Send(absl::FunctionRef<grpc::Status(const std::shared_ptr<grpc::Channel>&, grpc::ClientContext&)> call);
  absl::Status Supply(const std::set<std::string>& ids, absl::FunctionRef<absl::Status()> call);
  absl::Status Upload(const std::set<std::string>& ids, absl::Status& loss);
  absl::Status Download(const std::set<std::string>& ids);

  const Upstream& upstream_;
  const grpc::ServerContext* const caller_;
  std::string node_;  // See kNodeMetadata.
  bool id_is_new_ = false;
};

}  // namespace baton::sandbox
