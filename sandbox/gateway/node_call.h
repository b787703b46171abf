// Calls that a gateway makes to nodes on behalf of a client.
#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "sandbox/gateway/node_table.h"
#include "sandbox/service/keys.h"

namespace baton::gateway {

// A call that has passed the check of its key.
struct Client {
  const grpc::ServerContext& call;
  const std::string& node_key;
  std::string project;
  std::string owner;
  std::string node;  // For the reply's kNodeMetadata, if it is set.
};

// Both must outlive the services that use it.
struct Door {
  // Checks the key, and lets `serve` answer.
  grpc::Status Answer(grpc::ServerContext& call, absl::FunctionRef<absl::Status(Client&)> serve) const;

  const sandbox::Keys& keys;
  const std::string& node_key;
};

// It ends with the client's call, and when its node is lost.
class NodeCall {
 public:
  NodeCall(const Client& client, const Route& route, absl::Duration allowance = absl::InfiniteDuration());

  grpc::ClientContext* context() { return context_.get(); }

  // The node's own answer, or for a call that got none: NotFound if the node is lost, and otherwise Unavailable.
  absl::Status Outcome(const grpc::Status& status) const;

 private:
  struct Cancel {
    void operator()() const { context->TryCancel(); }
    grpc::ClientContext* context;
  };

  const Route& route_;
  const std::unique_ptr<grpc::ClientContext> context_;
  const std::stop_callback<Cancel> cancellation_;
};

template <typename Stub, typename Request, typename Reply>
using Unary = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Reply*);

template <typename Stub, typename Request, typename Reply>
absl::Status CallNode(const Client& client, const Route& route, Unary<Stub, Request, Reply> method,
                      const Request& request, Reply& reply, absl::Duration allowance = absl::InfiniteDuration()) {
  if (route.channel == nullptr) return absl::UnavailableError("the node " + route.node + " is silent");
  NodeCall call(client, route, allowance);
  Stub stub(route.channel);
  return call.Outcome((stub.*method)(call.context(), request, &reply));
}

// Side by side, with an outcome for each route.
std::vector<absl::Status> CallEach(const std::vector<Route>& routes,
                                   absl::FunctionRef<absl::Status(size_t index)> call);

// The node that a gateway's id names, or what NodeTable::Find says. `id` becomes the node's own.
absl::StatusOr<Route> Unwrap(NodeTable& table, std::string& id);

}  // namespace baton::gateway
