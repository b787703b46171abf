// What the services' methods have in common.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include <utility>

#include "base/rpc.h"
#include "sandbox/node_service.h"
#include "sandbox/session/conversation.h"

namespace baton::sandbox::session {

// `call` must outlive the conversation.
inline absl::StatusOr<Conversation> Converse(const NodeFinder& find_node, const grpc::ServerContext& call,
                                             const proto::SandboxRef& sandbox, Subject subject) {
  ASSIGN_OR_RETURN(std::shared_ptr<Node> node, find_node(call));
  ASSIGN_OR_RETURN(Conversation conversation, Conversation::Open(std::move(node), sandbox));
  conversation.set_cancellation([&call] { return call.IsCancelled(); });
  conversation.set_subject(std::move(subject));
  return conversation;
}

// Blocks while the caller is slow, which in turn holds up the session.
template <typename Reply>
absl::Status Emit(grpc::ServerWriter<Reply>& caller, const Reply& reply) {
  return caller.Write(reply) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
}

template <typename Reply>
grpc::Status Respond(absl::StatusOr<Reply> result, Reply& reply) {
  if (!result.ok()) return ToGrpc(result.status());
  reply = *std::move(result);
  return grpc::Status::OK;
}

}  // namespace baton::sandbox::session
