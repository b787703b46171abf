#include "sandbox/gateway/node_call.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "base/rpc.h"
#include "base/status.h"
#include "sandbox/service/remote.h"

namespace baton::gateway {

grpc::Status Door::Answer(grpc::ServerContext& call, absl::FunctionRef<absl::Status(Client&)> serve) const {
  const absl::StatusOr<sandbox::Principal> principal = keys.Authenticate(call);
  if (!principal.ok()) return ToGrpc(principal.status());
  Client client{call, node_key, principal->project, std::string(sandbox::MetadataValue(call, sandbox::kOwnerMetadata))};
  // gRPC ends the process if metadata that it is to send holds anything else.
  if (!std::ranges::all_of(client.owner, absl::ascii_isprint)) {
    return ToGrpc(BadInput(sandbox::kOwnerMetadata, " must be printable ASCII"));
  }
  const absl::Status status = serve(client);
  if (!client.node.empty()) call.AddTrailingMetadata(sandbox::kNodeMetadata, client.node);
  return ToGrpc(status);
}

NodeCall::NodeCall(const Client& client, const Route& route, absl::Duration allowance)
    : route_(route),
      context_(grpc::ClientContext::FromServerContext(client.call)),
      cancellation_(route.lost, Cancel{context_.get()}) {
  if (allowance != absl::InfiniteDuration()) context_->set_deadline(absl::ToChronoTime(absl::Now() + allowance));
  sandbox::AddKey(*context_, client.node_key);
  context_->AddMetadata(sandbox::kProjectMetadata, client.project);
  if (!client.owner.empty()) context_->AddMetadata(sandbox::kOwnerMetadata, client.owner);
}

absl::Status NodeCall::Outcome(const grpc::Status& status) const {
  using enum grpc::StatusCode;
  const grpc::StatusCode code = status.error_code();
  // The key that a node refuses is the gateway's, and no fault of the client.
  const bool is_unanswered = code == UNAVAILABLE || code == CANCELLED || code == UNAUTHENTICATED;
  if (!is_unanswered) return FromGrpc(status);
  if (route_.lost.stop_requested()) return NodeIsLost(route_.node);
  return absl::UnavailableError(absl::StrCat("the node ", route_.node, ": ", status.error_message()));
}

std::vector<absl::Status> CallEach(const std::vector<Route>& routes,
                                   absl::FunctionRef<absl::Status(size_t index)> call) {
  std::vector<absl::Status> outcomes(routes.size());
  {
    std::vector<std::jthread> threads;
    for (size_t index = 1; index < routes.size(); ++index) {
      threads.emplace_back([&, index] { outcomes[index] = call(index); });
    }
    if (!routes.empty()) outcomes[0] = call(0);
  }
  return outcomes;
}

absl::StatusOr<Route> Unwrap(NodeTable& table, std::string& id) {
  sandbox::PlacedId placed = sandbox::PlacedId::Parse(id);
  if (placed.node.empty()) {
    return absl::NotFoundError(absl::StrCat("there is no sandbox ", id.substr(0, 200),
                                            "; through a gateway, use the id that Create has returned"));
  }
  id = std::move(placed.id);
  return table.Find(placed.node);
}

}  // namespace baton::gateway
