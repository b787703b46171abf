#include "sandbox/gateway/gateway.h"

#include <csignal>
#include <random>
#include <utility>

#include "base/clock.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/gateway/services.h"
#include "sandbox/stop_signals.h"

namespace baton::gateway {
namespace {

constexpr absl::Duration kFirstSearchAllowance = absl::Seconds(10);

std::vector<sandbox::Gauge> GaugesOf(NodeTable& table, const std::optional<std::string>& project) {
  sandbox::Gauge nodes{
      "baton_nodes", "Nodes that the gateway knows of", {{"ready", 0}, {"draining", 0}, {"silent", 0}, {"lost", 0}}};
  sandbox::Gauge sandboxes{"baton_placed_sandboxes", "Sandboxes that the nodes report", {{"", 0}}};
  const proto::ListNodesReply all = table.Describe(project);
  for (const proto::ListNodesReply::Node& node : all.nodes()) {
    ++nodes.by_state[node.state()];
    sandboxes.by_state[""] += static_cast<double>(node.sandboxes());
  }
  return {std::move(nodes), std::move(sandboxes)};
}

// Replicas share nothing but the nodes' key, and must accept each other's access tokens.
std::string OwnKey(const std::string& node_key) {
  return node_key.empty() ? sandbox::RandomSecret() : Sha256Hex("gateway:" + node_key);
}

}  // namespace

absl::Status RunGateway(const GatewayOptions& options,
                        const std::function<void(const sandbox::FrontAddresses&)>& on_listening) {
  ASSIGN_OR_RETURN(const sandbox::ListeningHost host, sandbox::CheckFront(options.front));
  const std::string& node_key = options.nodes.key;
  const std::string own_key = OwnKey(node_key);
  ASSIGN_OR_RETURN(const sandbox::Keys keys, sandbox::KeysOf(options.front, own_key));
  if (const auto holder = keys.Find(node_key); holder && holder->project != sandbox::kDefaultProject) {
    return BadInput("a key of the project ", holder->project, " is also the one in --node-key-file");
  }

  std::signal(SIGPIPE, SIG_IGN);  // A client that hangs up must not end the gateway.
  sandbox::StopSignals stop_signals;
  Placement placement({.seed = std::random_device()()});
  NodeTable table(placement, options.nodes.patience);
  NodeSources sources = options.nodes;
  sources.must_demand_key = options.front.has_keys();
  const NodeWatcher watcher(sources, table);
  table.AwaitSearch(MonotonicNow() + kFirstSearchAllowance);

  Dispatcher dispatcher(table, placement, options.front.projects);
  const Switchboard board{{keys, node_key}, table, dispatcher};
  sandbox::Front::Services services = NewSessionForwarders(board);
  services.push_back(NewNodeForwarder(board));
  const auto gauges = [&](const std::optional<std::string>& project) { return GaugesOf(table, project); };
  ASSIGN_OR_RETURN(const std::unique_ptr<sandbox::Front> front,
                   sandbox::Front::Start(options.front, {host, keys, own_key, std::move(services), gauges}));
  on_listening(front->addresses());
  while (stop_signals.Await(absl::Milliseconds(100)) == 0) table.GiveUpSilentNodes();
  return absl::OkStatus();
}

}  // namespace baton::gateway
