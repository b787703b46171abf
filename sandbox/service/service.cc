#include "sandbox/service/service.h"

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <csignal>
#include <utility>

#include "absl/strings/match.h"
#include "base/egress/rules.h"
#include "base/rpc.h"
#include "base/status.h"
#include "sandbox/http/server.h"
#include "sandbox/service/address.h"
#include "sandbox/service/blob_service.h"
#include "sandbox/service/fenced_relay.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/metrics.h"
#include "sandbox/session/services.h"
#include "sandbox/stop_signals.h"

namespace baton::sandbox {
namespace {

using Services = std::vector<std::unique_ptr<grpc::Service>>;

std::string_view MetadataValue(const grpc::ServerContext& call, const char* name) {
  const auto entry = call.client_metadata().find(name);
  return entry == call.client_metadata().end() ? "" : std::string_view(entry->second.data(), entry->second.size());
}

absl::Status Authenticate(const Keys& keys, const grpc::ServerContext& call) {
  const std::string_view header = MetadataValue(call, kKeyMetadata);
  const std::string_view key = absl::StartsWithIgnoreCase(header, kKeyPrefix) ? header.substr(kKeyPrefix.size()) : "";
  if (keys.Accepts(key)) return absl::OkStatus();
  return absl::UnauthenticatedError(key.empty() ? "the sandbox service needs a key, as \"authorization: Bearer KEY\""
                                                : "the sandbox service does not accept this key");
}

Services NewServices(const Keys& keys, Owners& owners) {
  const OwnerFinder find_owner = [&](const grpc::ServerContext& call) -> absl::StatusOr<std::shared_ptr<Owner>> {
    RETURN_IF_ERROR(Authenticate(keys, call));
    return owners.Find(MetadataValue(call, kOwnerMetadata));
  };
  const NodeFinder find_node = [find_owner](const grpc::ServerContext& call) -> absl::StatusOr<std::shared_ptr<Node>> {
    ASSIGN_OR_RETURN(const std::shared_ptr<Owner> owner, find_owner(call));
    return std::shared_ptr<Node>(owner, &owner->node());
  };
  Services services = NewSessionServices(find_node, owners.fncall_node());
  services.push_back(NewNodeService(find_node));
  services.push_back(NewBlobService(find_owner));
  return services;
}

// Sets `port` if it is 0.
absl::StatusOr<std::unique_ptr<grpc::Server>> ListenOnPort(const ListeningHost& host, int& port,
                                                           const Services& services, Metrics& metrics) {
  const std::string endpoint = host.Endpoint(port);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(endpoint, grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Both ends ping during long calls, to learn of a peer whose machine has gone.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  builder.SetMaxReceiveMessageSize(-1);
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);  // As in base/rpc.cc.
  for (const std::unique_ptr<grpc::Service>& service : services) builder.RegisterService(service.get());
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(metrics.NewInterceptors());
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return absl::UnavailableError("cannot listen on " + endpoint);
  return server;
}

absl::StatusOr<ListeningHost> CheckAddresses(const ServiceOptions& options) {
  ASSIGN_OR_RETURN(ListeningHost host, ListeningHost::Find(options.host));
  if (!host.is_loopback && options.keys.empty()) {
    return BadInput("anyone who reaches ", options.host, " could run code here; give --api-key, --api-key-file or $",
                    kKeyVariable);
  }
  if (options.port != 0 && options.port == options.grpc_port) return BadInput("--port and --grpc-port must differ");
  RETURN_IF_ERROR(host.CheckPort(options.port));
  RETURN_IF_ERROR(host.CheckPort(options.grpc_port));
  return host;
}

absl::StatusOr<std::vector<std::string>> DeniedDestinations(const ServiceOptions& options, const ListeningHost& host) {
  std::vector<std::string> deny = options.deny;
  for (const std::string& rule : deny) RETURN_IF_ERROR(WithContext(egress::CheckRule(rule), "--deny"));
  // What listens there trusts this machine, and the clients are elsewhere.
  if (!host.is_loopback) deny.insert(deny.end(), {"127.0.0.0/8", "::1", "169.254.0.0/16", "fe80::/10"});
  return deny;
}

}  // namespace

absl::Status RunService(const ServiceOptions& options,
                        const std::function<void(const ServiceAddresses&)>& on_listening) {
  // This comes first, since a failure after adoption ends the adopted sandboxes.
  ASSIGN_OR_RETURN(const ListeningHost host, CheckAddresses(options));
  ASSIGN_OR_RETURN(std::vector<std::string> deny, DeniedDestinations(options, host));
  const fs::path folder = fs::absolute(options.state);
  ASSIGN_OR_RETURN(std::optional<StateFolder> state, StateFolder::Open(folder));
  if (!state) {
    return absl::FailedPreconditionError("another service uses " + folder.string() + "; give this one its own --state");
  }
  RETURN_IF_ERROR(state->StoreEpoch(0));
  ASSIGN_OR_RETURN(const std::string own_key, KeptSecret(folder / "key"));
  std::vector<std::string> accepted = options.keys;
  if (!accepted.empty()) accepted.push_back(own_key);
  const Keys keys(accepted);

  std::signal(SIGPIPE, SIG_IGN);  // A client that hangs up must not end the service.
  StopSignals stop_signals;
  PlatformOptions parts = options.platform;
  parts.cgroup_record = state->cgroup_record();
  ASSIGN_OR_RETURN(Platform platform, Platform::Open(parts));
  platform.relay = Fence(platform.relay, std::move(deny));
  platform.gate = NewGate(options.quota);
  const Quota fncall_quota{.max_memory_bytes = options.quota.max_memory_bytes};
  ASSIGN_OR_RETURN(const std::unique_ptr<Owners> owners,
                   Owners::Open(platform, NewGate(fncall_quota), folder, options.owners));

  ServiceAddresses addresses{.grpc_port = options.grpc_port};
  {
    Metrics metrics;
    const Services services = NewServices(keys, *owners);
    ASSIGN_OR_RETURN(const std::unique_ptr<grpc::Server> server,
                     ListenOnPort(host, addresses.grpc_port, services, metrics));
    ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> http,
                     HttpServer::Start({.host = host.address,
                                        .port = options.port,
                                        .channel = Dial(host.LocalEndpoint(addresses.grpc_port)),
                                        .own_key = own_key,
                                        .accepts_key = [&](std::string_view key) { return keys.Accepts(key); },
                                        .metrics = [&] { return metrics.Render(owners->Count()); },
                                        .grpc_port = addresses.grpc_port}));
    addresses.port = http->port();
    addresses.url = "http://" + host.Endpoint(addresses.port);
    addresses.grpc = host.Endpoint(addresses.grpc_port);
    for (const auto& shortcoming : platform.host->Shortcomings()) addresses.unenforced.push_back(shortcoming.problem);
    on_listening(addresses);

    platform.host->RemoveUnadopted();  // It may wait for processes to end, so calls are served meanwhile.
    constexpr absl::Duration kTick = absl::Milliseconds(100);
    while (stop_signals.Await(kTick) == 0) owners->Tend(kTick);
    owners->Close();
    server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }
  owners->RemoveFiles();
  return absl::OkStatus();
}

}  // namespace baton::sandbox
