#include <unistd.h>

#include <map>
#include <set>
#include <utility>

#include "base/status.h"
#include "proto/sandbox.grpc.pb.h"
#include "sandbox/gateway/services.h"
#include "sandbox/requests.h"

namespace baton::gateway {
namespace {

using NodeStub = proto::SandboxNode::Stub;
using sandbox::PlacedId;

constexpr absl::Duration kLookUpAllowance = absl::Seconds(5);
constexpr absl::Duration kRollCallAllowance = absl::Seconds(20);  // A job waits a minute for its Claim.

std::vector<Route> NotLost(NodeTable::Roll roll) {
  roll.answering.insert(roll.answering.end(), roll.silent.begin(), roll.silent.end());
  return std::move(roll.answering);
}

// The nodes' own ids, by node.
std::map<std::string, std::vector<std::string>> ByNode(const google::protobuf::RepeatedPtrField<std::string>& ids) {
  std::map<std::string, std::vector<std::string>> grouped;
  for (const std::string& id : ids) {
    PlacedId placed = PlacedId::Parse(id);
    if (!placed.node.empty()) grouped[placed.node].push_back(std::move(placed.id));
  }
  return grouped;
}

// A node that was lost meanwhile has no sandboxes to speak of.
absl::Status FirstFailure(const std::vector<absl::Status>& outcomes) {
  absl::Status first;
  for (const absl::Status& outcome : outcomes) {
    if (absl::IsDeadlineExceeded(outcome)) first.Update(absl::UnavailableError("a node did not answer in time"));
    if (!absl::IsNotFound(outcome)) first.Update(outcome);
  }
  return first;
}

// As CallEach, but a drained node that does not answer counts as lost: it may have left since its last report.
std::vector<absl::Status> CallAll(const std::vector<Route>& routes, absl::FunctionRef<absl::Status(size_t)> call) {
  return CallEach(routes, [&](size_t index) {
    const absl::Status status = call(index);
    const bool is_unanswered = absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
    return is_unanswered && routes[index].is_drained ? NodeIsLost(routes[index].node) : status;
  });
}

class NodeForwarder final : public proto::SandboxNode::Service {
 public:
  explicit NodeForwarder(const Switchboard& board) : board_(board) {}

#define BATON_SERVE(Name, Request, Reply)                                                                     \
  grpc::Status Name(grpc::ServerContext* call, const proto::Request* request, proto::Reply* reply) override { \
    return board_.door.Answer(*call, [&](Client& client) { return Serve(client, *request, *reply); });        \
  }
  BATON_SERVE(Create, CreateSandboxRequest, CreateSandboxReply)
  BATON_SERVE(Exec, ExecRequest, ExecResult)
  BATON_SERVE(Destroy, SandboxRef, DestroySandboxReply)
  BATON_SERVE(RunOnce, RunOnceRequest, ExecResult)
  BATON_SERVE(Pause, PauseRequest, PauseReply)
  BATON_SERVE(Claim, ClaimRequest, ClaimReply)
  BATON_SERVE(Snapshot, SnapshotRequest, SnapshotReply)
  BATON_SERVE(Update, UpdateSandboxRequest, SandboxInfo)
  BATON_SERVE(List, ListSandboxesRequest, ListSandboxesReply)
#undef BATON_SERVE

 private:
  template <typename Request, typename Reply>
  absl::Status ToItsNode(Client& client, Unary<NodeStub, Request, Reply> method, Request request, Reply& reply) {
    ASSIGN_OR_RETURN(const Route route, Unwrap(board_.table, *request.mutable_sandbox()->mutable_id()));
    client.node = route.node;
    return CallNode(client, route, method, request, reply);
  }

  // The node that has it, or "". `only` is the one node to ask, or empty for all that answer.
  absl::StatusOr<std::string> LookUp(const Client& client, const proto::SandboxRef& sandbox, const std::string& only) {
    std::vector<Route> routes = board_.table.CallRoll().answering;
    std::erase_if(routes, [&](const Route& route) { return !only.empty() && route.node != only; });
    proto::UpdateSandboxRequest no_change;
    *no_change.mutable_sandbox() = sandbox;
    const std::vector<absl::Status> outcomes = CallEach(routes, [&](size_t index) {
      proto::SandboxInfo info;
      return CallNode(client, routes[index], &NodeStub::Update, no_change, info, kLookUpAllowance);
    });
    for (size_t index = 0; index < routes.size(); ++index) {
      if (absl::IsFailedPrecondition(outcomes[index])) return outcomes[index];
      if (outcomes[index].ok()) return routes[index].node;
    }
    return "";
  }

  absl::Status Serve(Client& client, proto::CreateSandboxRequest request, proto::CreateSandboxReply& reply) {
    const PlacedId asked = PlacedId::Parse(request.sandbox().id());
    RETURN_IF_ERROR(sandbox::CheckSandboxId(asked.id));
    request.mutable_sandbox()->set_id(asked.id);
    if (sandbox::MetadataValue(client.call, sandbox::kNewIdMetadata).empty()) {
      ASSIGN_OR_RETURN(client.node, LookUp(client, request.sandbox(), asked.node));
    }
    if (client.node.empty()) {
      RETURN_IF_ERROR(board_.dispatcher.Dispatch(
          client, {Order::kKept, *request.mutable_spec(), sandbox::BlobsNamedBy(request), asked.node},
          [&](const Route& route) { return CallNode(client, route, &NodeStub::Create, request, reply); }));
    }
    reply.set_id(PlacedId{client.node, asked.id}.Text());
    return absl::OkStatus();
  }

  absl::Status Serve(Client& client, const proto::ExecRequest& request, proto::ExecResult& reply) {
    return ToItsNode(client, &NodeStub::Exec, request, reply);
  }

  absl::Status Serve(Client& client, proto::SandboxRef request, proto::DestroySandboxReply& reply) {
    const absl::StatusOr<Route> route = Unwrap(board_.table, *request.mutable_id());
    const absl::Status status =
        route.ok() ? CallNode(client, *route, &NodeStub::Destroy, request, reply) : route.status();
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

  absl::Status Serve(Client& client, proto::RunOnceRequest request, proto::ExecResult& reply) {
    return board_.dispatcher.Dispatch(
        client, {Order::kOnce, *request.mutable_spec(), sandbox::BlobsNamedBy(request)},
        [&](const Route& route) { return CallNode(client, route, &NodeStub::RunOnce, request, reply); });
  }

  absl::Status Serve(Client& client, const proto::PauseRequest& request, proto::PauseReply& reply) {
    const std::map<std::string, std::vector<std::string>> ids = ByNode(request.ids());
    std::vector<Route> routes;
    std::vector<absl::Status> unfound;
    if (request.all()) {
      routes = NotLost(board_.table.CallRoll());
    } else {
      for (const auto& [node, own] : ids) {
        const absl::StatusOr<Route> route = board_.table.Find(node);
        route.ok() ? routes.push_back(*route) : unfound.push_back(route.status());
      }
    }
    std::vector<proto::PauseReply> replies(routes.size());
    RETURN_IF_ERROR(FirstFailure(CallAll(routes, [&](size_t index) {
      proto::PauseRequest own;
      own.set_epoch(request.epoch());
      own.set_all(request.all());
      if (!request.all())
        own.mutable_ids()->Assign(ids.at(routes[index].node).begin(), ids.at(routes[index].node).end());
      return CallNode(client, routes[index], &NodeStub::Pause, own, replies[index]);
    })));
    for (const proto::PauseReply& own : replies) reply.set_paused(reply.paused() + own.paused());
    return FirstFailure(unfound);
  }

  absl::Status Serve(Client& client, const proto::ClaimRequest& request, proto::ClaimReply& reply) {
    const std::map<std::string, std::vector<std::string>> keep = ByNode(request.keep());
    const NodeTable::Roll roll = board_.table.CallRoll();
    const std::vector<Route> routes = NotLost(roll);
    std::vector<proto::ClaimReply> replies(routes.size());
    const std::vector<absl::Status> outcomes = CallEach(routes, [&](size_t index) {
      proto::ClaimRequest own;
      own.set_epoch(request.epoch());
      own.set_shut_down(request.shut_down());
      if (const auto ids = keep.find(routes[index].node); ids != keep.end()) {
        own.mutable_keep()->Assign(ids->second.begin(), ids->second.end());
      }
      return CallNode(client, routes[index], &NodeStub::Claim, own, replies[index], kRollCallAllowance);
    });

    std::set<std::string> unreached(roll.lost.begin(), roll.lost.end());
    unreached.insert(roll.nameless.begin(), roll.nameless.end());
    for (const auto& [node, ids] : keep) unreached.insert(node);
    std::set<std::string> unenforced;
    for (size_t index = 0; index < routes.size(); ++index) {
      const std::string& node = routes[index].node;
      const absl::Status& outcome = outcomes[index];
      if (absl::IsFailedPrecondition(outcome) || absl::IsInvalidArgument(outcome)) return outcome;
      if (!outcome.ok()) {
        if (!routes[index].is_drained) unreached.insert(node);
        continue;
      }
      unreached.erase(node);
      for (const std::string& id : replies[index].alive()) reply.add_alive(PlacedId{node, id}.Text());
      unenforced.insert(replies[index].unenforced().begin(), replies[index].unenforced().end());
    }
    reply.set_pid(::getpid());
    reply.mutable_unenforced()->Assign(unenforced.begin(), unenforced.end());
    reply.mutable_unreached()->Assign(unreached.begin(), unreached.end());
    return absl::OkStatus();
  }

  absl::Status Serve(Client& client, const proto::SnapshotRequest& request, proto::SnapshotReply& reply) {
    RETURN_IF_ERROR(ToItsNode(client, &NodeStub::Snapshot, request, reply));
    if (!reply.memory().empty()) reply.set_memory(PlacedId{client.node, reply.memory()}.Text());
    return absl::OkStatus();
  }

  absl::Status Serve(Client& client, const proto::UpdateSandboxRequest& request, proto::SandboxInfo& reply) {
    RETURN_IF_ERROR(ToItsNode(client, &NodeStub::Update, request, reply));
    reply.set_id(request.sandbox().id());
    return absl::OkStatus();
  }

  absl::Status Serve(Client& client, const proto::ListSandboxesRequest& request, proto::ListSandboxesReply& reply) {
    const bool is_partial = !sandbox::MetadataValue(client.call, sandbox::kPartialMetadata).empty();
    const NodeTable::Roll roll = board_.table.CallRoll();
    const std::vector<Route> routes = is_partial ? roll.answering : NotLost(roll);
    if (is_partial && !roll.silent.empty()) client.node = roll.silent.front().node;
    const absl::Duration allowance = is_partial ? kLookUpAllowance : kRollCallAllowance;
    std::vector<proto::ListSandboxesReply> replies(routes.size());
    const std::vector<absl::Status> outcomes = CallAll(routes, [&](size_t index) {
      return CallNode(client, routes[index], &NodeStub::List, request, replies[index], allowance);
    });
    for (size_t index = 0; index < routes.size(); ++index) {
      if (const absl::Status failure = FirstFailure({outcomes[index]}); !failure.ok()) {
        if (!is_partial || !absl::IsUnavailable(failure)) return failure;
        client.node = routes[index].node;
      }
      for (proto::SandboxInfo& info : *replies[index].mutable_sandboxes()) {
        info.set_id(PlacedId{routes[index].node, info.id()}.Text());
        *reply.add_sandboxes() = std::move(info);
      }
    }
    return absl::OkStatus();
  }

  const Switchboard board_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewNodeForwarder(const Switchboard& board) {
  return std::make_unique<NodeForwarder>(board);
}

}  // namespace baton::gateway
