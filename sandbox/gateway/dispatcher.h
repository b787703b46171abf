// Offers a new sandbox to one node after another, until one takes it.
#pragma once

#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto/sandbox.pb.h"
#include "sandbox/gateway/node_call.h"
#include "sandbox/gateway/placement.h"
#include "sandbox/gateway/project_load.h"

namespace baton::gateway {

struct Order {
  enum Kind {
    kKept,    // Create. It runs nothing yet, so if a node does not answer, another may make it.
    kOnce,    // RunOnce.
    kFnCall,  // It counts toward no max_sandboxes.
  };

  Kind kind = kKept;
  proto::SandboxSpec& spec;     // Of the request that will be sent. Its limits and `memory` may be changed.
  std::set<std::string> blobs;  // That the request names.
  std::string node;             // The only one that may take it, or empty.
};

// Thread-safe.
class Dispatcher {
 public:
  using Offer = absl::FunctionRef<absl::Status(const Route&)>;

  // All must outlive it.
  Dispatcher(NodeTable& table, Placement& placement, const sandbox::Projects& projects)
      : table_(table), placement_(placement), projects_(projects), load_(projects, table) {}

  // Sets the client's `node` to the one whose answer this is.
  //   ResourceExhausted: no node takes it for now, or the project has all that it may.
  //   DataLoss: the chosen node lacks blobs. Nothing was done, unless the client had named that node.
  absl::Status Dispatch(Client& client, Order order, Offer offer);

 private:
  absl::Status OfferAround(Client& client, const Order& order, Offer offer);
  absl::Status OfferTo(const std::string& node, const Client& client, const Order& order, Offer offer);

  NodeTable& table_;
  Placement& placement_;
  const sandbox::Projects& projects_;
  ProjectLoad load_;
};

}  // namespace baton::gateway
