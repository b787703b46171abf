#include "sandbox/gateway/dispatcher.h"

#include <grpcpp/channel.h>

#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "proto/sandbox_blobs.grpc.pb.h"
#include "sandbox/requests.h"
#include "sandbox/service/quota.h"

namespace baton::gateway {
namespace {

constexpr size_t kMaxOffers = 16;

// Nodes that do not share their image store have only their own snapshots.
bool LacksImage(const absl::Status& status) {
  return absl::IsInvalidArgument(status) && status.message().starts_with("unknown image");
}

absl::Status Declined(const std::string& node, const absl::Status& cause) {
  return absl::ResourceExhaustedError(absl::StrCat("the node ", node, " is out of service: ", cause.message()));
}

absl::Status CheckBlobs(const Client& client, const Route& route, const std::set<std::string>& blobs) {
  proto::BlobIds wanted;
  wanted.mutable_ids()->Add(blobs.begin(), blobs.end());
  proto::BlobIds missing;
  const absl::Status status = CallNode(client, route, &proto::SandboxBlobs::Stub::FindMissing, wanted, missing);
  if (absl::IsUnavailable(status) || absl::IsNotFound(status)) return Declined(route.node, status);
  RETURN_IF_ERROR(status);
  if (missing.ids().empty()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the node ", route.node, " has no blob ", missing.ids(0),
                                          "; put it there and ask again, both with that name in the metadata ",
                                          sandbox::kNodeMetadata));
}

}  // namespace

absl::Status Dispatcher::Dispatch(Client& client, Order order, Offer offer) {
  const sandbox::Limits limits = sandbox::LimitsOf(projects_, client.project);
  if (!order.spec.memory().empty()) {
    sandbox::PlacedId memory = sandbox::PlacedId::Parse(order.spec.memory());
    if (memory.node.empty()) return BadInput("memory is not one that a gateway's Snapshot has returned");
    order.node = std::move(memory.node);
    order.spec.set_memory(std::move(memory.id));
  } else {
    // Otherwise a backend that is misspelt would wait for a node that has it.
    proto::SandboxSpec backend;
    backend.set_backend(order.spec.backend());
    RETURN_IF_ERROR(sandbox::ResolveSpec(backend).status());
    RETURN_IF_ERROR(sandbox::ApplyProjectLimits(client.project, limits, order.spec));
  }
  // A fork of a machine's memory has the limits of its original.
  const bool is_capped = order.spec.memory().empty() && (limits.max_memory_bytes != 0 || limits.max_disk_bytes != 0);
  const auto offer_within_limits = [&, asked = order.spec.limits()](const Route& route) {
    if (is_capped) {
      *order.spec.mutable_limits() = asked;  // The node before may have had other limits.
      sandbox::LowerDefaults(limits, route.limits, *order.spec.mutable_limits());
    }
    return offer(route);
  };
  if (order.kind == Order::kFnCall) return OfferAround(client, order, offer_within_limits);
  absl::Status status;
  RETURN_IF_ERROR(load_.WithPlace(client.project, [&] {
    status = OfferAround(client, order, offer_within_limits);
    return status.ok() && order.kind == Order::kKept ? client.node : "";
  }));
  return status;
}

absl::Status Dispatcher::OfferAround(Client& client, const Order& order, Offer offer) {
  if (!order.node.empty()) {
    ASSIGN_OR_RETURN(const Route route, table_.Find(order.node));
    client.node = order.node;
    return offer(route);
  }
  std::vector<std::string> layers(order.spec.layers().begin(), order.spec.layers().end());
  if (!order.spec.image().empty()) layers.push_back(order.spec.image());
  std::string wished(sandbox::MetadataValue(client.call, sandbox::kNodeMetadata));
  if (!wished.empty() && !sandbox::IsNodeName(wished)) return BadInput(sandbox::kNodeMetadata, " is no node's name");

  std::vector<std::string> refused;
  absl::Status refusal;
  while (refused.size() < kMaxOffers && !client.call.IsCancelled()) {
    const bool is_wished = !wished.empty();
    const absl::StatusOr<std::string> node =
        is_wished ? std::exchange(wished, "")
                  : placement_.Place({order.spec.backend(), layers, refused}, MonotonicNow());
    if (!node.ok()) break;
    absl::Status status = OfferTo(*node, client, order, offer);
    if (!is_wished) placement_.Settle(*node, status.ok() && order.kind == Order::kKept, MonotonicNow());
    if (!absl::IsResourceExhausted(status) && !LacksImage(status)) {
      client.node = *node;
      return status;
    }
    if (refusal.ok() || absl::IsResourceExhausted(status)) refusal = std::move(status);  // That one may have the image.
    refused.push_back(*node);
  }
  if (!refusal.ok()) return refusal;
  const std::string& backend = order.spec.backend();
  return absl::ResourceExhaustedError(absl::StrCat("no sandbox node", backend.empty() ? "" : " with the backend ",
                                                   backend, " is in service; `baton sandbox nodes` lists them"));
}

// ResourceExhausted if another node may be tried.
absl::Status Dispatcher::OfferTo(const std::string& node, const Client& client, const Order& order, Offer offer) {
  const absl::StatusOr<Route> route = table_.Find(node);
  if (!route.ok()) return Declined(node, route.status());
  if (route->channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY) {
    placement_.MarkUnreachable(node);
    return Declined(node, absl::UnavailableError("it has hung up"));
  }
  if (!order.blobs.empty() && node != sandbox::MetadataValue(client.call, sandbox::kNodeMetadata)) {
    RETURN_IF_ERROR(CheckBlobs(client, *route, order.blobs));
  }
  absl::Status status = offer(*route);
  const bool is_unanswered = absl::IsUnavailable(status) || (absl::IsNotFound(status) && route->lost.stop_requested());
  if (!is_unanswered) return status;
  // A command may have run, and whether to repeat it is for the client to decide.
  return order.kind == Order::kKept ? Declined(node, status) : absl::UnavailableError(status.message());
}

}  // namespace baton::gateway
