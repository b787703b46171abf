#include "sandbox/node_service.h"

#include <grpcpp/server_context.h>

#include <utility>

#include "base/rpc.h"
#include "proto/sandbox.grpc.pb.h"

namespace baton::sandbox {
namespace {

class NodeService final : public proto::SandboxNode::Service {
 public:
  explicit NodeService(NodeFinder find_node) : find_node_(std::move(find_node)) {}

  grpc::Status Create(grpc::ServerContext* context, const proto::CreateSandboxRequest* request,
                      proto::CreateSandboxReply* reply) override {
    return Answer(*context, *reply, [&](Node& node) { return node.Create(*request); });
  }

  grpc::Status Exec(grpc::ServerContext* context, const proto::ExecRequest* request,
                    proto::ExecResult* reply) override {
    return Answer(*context, *reply, [&](Node& node) { return node.Exec(*request); });
  }

  grpc::Status Destroy(grpc::ServerContext* context, const proto::SandboxRef* request,
                       proto::DestroySandboxReply* reply) override {
    return Answer(*context, *reply, [&](Node& node) { return node.Destroy(*request); });
  }

  grpc::Status RunOnce(grpc::ServerContext* context, const proto::RunOnceRequest* request,
                       proto::ExecResult* reply) override {
    return Answer(*context, *reply,
                  [&](Node& node) { return node.RunOnce(*request, [context] { return context->IsCancelled(); }); });
  }

  grpc::Status Pause(grpc::ServerContext* context, const proto::PauseRequest* request,
                     proto::PauseReply* reply) override {
    return Answer(*context, *reply, [&](Node& node) { return node.Pause(*request); });
  }

  grpc::Status Claim(grpc::ServerContext* context, const proto::ClaimRequest* request,
                     proto::ClaimReply* reply) override {
    return Answer(*context, *reply, [&](Node& node) { return node.Claim(*request); });
  }

  grpc::Status Snapshot(grpc::ServerContext* context, const proto::SnapshotRequest* request,
                        proto::SnapshotReply* reply) override {
    return Answer(*context, *reply, [&](Node& node) { return node.Snapshot(*request); });
  }

  grpc::Status Update(grpc::ServerContext* context, const proto::UpdateSandboxRequest* request,
                      proto::SandboxInfo* reply) override {
    return Answer(*context, *reply, [&](Node& node) { return node.Update(*request); });
  }

  grpc::Status List(grpc::ServerContext* context, const proto::ListSandboxesRequest* request,
                    proto::ListSandboxesReply* reply) override {
    return Answer(*context, *reply, [&](Node& node) { return node.List(*request); });
  }

 private:
  // `call` returns the reply, or only a status if that is empty.
  template <typename Reply, typename Call>
  grpc::Status Answer(const grpc::ServerContext& context, Reply& reply, Call call) {
    const absl::StatusOr<std::shared_ptr<Node>> node = find_node_(context);
    if (!node.ok()) return ToGrpc(node.status());
    auto result = call(**node);
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      return ToGrpc(result);
    } else {
      if (!result.ok()) return ToGrpc(result.status());
      reply = *std::move(result);
      return grpc::Status::OK;
    }
  }

  const NodeFinder find_node_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewNodeService(NodeFinder find_node) {
  return std::make_unique<NodeService>(std::move(find_node));
}

}  // namespace baton::sandbox
