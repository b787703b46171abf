#include "sandbox/service/front.h"

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <utility>

#include "base/rpc.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/http/server.h"

namespace baton::sandbox {

absl::StatusOr<ListeningHost> CheckFront(const FrontOptions& options) {
  ASSIGN_OR_RETURN(ListeningHost host, ListeningHost::Find(options.host));
  if (!host.is_loopback && !options.has_keys()) {
    return BadInput("anyone who reaches ", options.host,
                    " could run code here; give --api-key, --api-key-file, --projects or $", kKeyVariable);
  }
  if (!host.is_loopback && !options.tls) {
    return BadInput("keys and files would reach ", options.host, " in the clear; give --tls-cert and --tls-key");
  }
  if (options.port != 0 && options.port == options.grpc_port) return BadInput("--port and --grpc-port must differ");
  RETURN_IF_ERROR(host.CheckPort(options.port));
  RETURN_IF_ERROR(host.CheckPort(options.grpc_port));
  return host;
}

absl::StatusOr<Keys> KeysOf(const FrontOptions& options, const std::string& own_key) {
  Keys keys;
  for (const auto& [name, project] : options.projects) {
    for (const std::string& digest : project.key_digests) keys.Add(digest, {name});
  }
  const auto add = [&](const std::string& key, bool is_gateway) {
    const std::optional<Principal> holder = keys.empty() ? std::nullopt : keys.Find(key);
    if (holder && holder->project != kDefaultProject) {
      return BadInput("a key of the project ", holder->project, " is also given as ",
                      is_gateway ? "a gateway's key" : "an API key");
    }
    keys.Add(Sha256Hex(key), {kDefaultProject, is_gateway});
    return absl::OkStatus();
  };
  for (const std::string& key : options.keys) RETURN_IF_ERROR(add(key, /*is_gateway=*/false));
  for (const std::string& key : options.gateway_keys) RETURN_IF_ERROR(add(key, /*is_gateway=*/true));
  if (!keys.empty()) RETURN_IF_ERROR(add(own_key, /*is_gateway=*/true));
  return keys;
}

Front::Front(Parts parts) : parts_(std::move(parts)) {}

Front::~Front() {
  if (grpc_ != nullptr) grpc_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

absl::StatusOr<std::unique_ptr<Front>> Front::Start(const FrontOptions& options, Parts parts) {
  std::unique_ptr<Front> front(new Front(std::move(parts)));
  ASSIGN_OR_RETURN(const std::string grpc_address, front->ServeGrpc(options));
  RETURN_IF_ERROR(front->ServeHttp(options, grpc_address));
  return front;
}

absl::StatusOr<std::string> Front::ServeGrpc(const FrontOptions& options) {
  const std::string endpoint = parts_.host.Endpoint(options.grpc_port);
  // The certificate need not be good for a name by which this machine can reach itself. Keys are checked here too.
  std::string inner_socket = "unix-abstract:baton-" + RandomSecret();
  grpc::ServerBuilder builder;
  if (options.tls) {
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs.push_back({options.tls->private_key, options.tls->certificate_chain});
    builder.AddListeningPort(endpoint, grpc::SslServerCredentials(tls), &addresses_.grpc_port);
    builder.AddListeningPort(inner_socket, grpc::InsecureServerCredentials());
  } else {
    builder.AddListeningPort(endpoint, grpc::InsecureServerCredentials(), &addresses_.grpc_port);
  }
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Both ends ping during long calls, to learn of a peer whose machine has gone.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  builder.SetMaxReceiveMessageSize(-1);
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);  // As in base/rpc.cc.
  for (const std::unique_ptr<grpc::Service>& service : parts_.services) builder.RegisterService(service.get());
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(metrics_.NewInterceptors());
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  grpc_ = builder.BuildAndStart();
  if (grpc_ == nullptr) return absl::UnavailableError("cannot listen on " + endpoint);
  addresses_.grpc = parts_.host.Endpoint(addresses_.grpc_port);
  if (options.tls) return inner_socket;
  return parts_.host.LocalEndpoint(addresses_.grpc_port);
}

absl::Status Front::ServeHttp(const FrontOptions& options, const std::string& grpc_address) {
  HttpOptions http{.host = parts_.host.address,
                   .port = options.port,
                   .channel = Dial(grpc_address),
                   .own_key = parts_.own_key,
                   .projects = {kDefaultProject},
                   .grpc_port = addresses_.grpc_port,
                   .tls = options.tls};
  for (const auto& [name, project] : options.projects) {
    if (name != kDefaultProject) http.projects.push_back(name);
  }
  http.project_of = [this](std::string_view key) {
    const std::optional<Principal> principal = parts_.keys.Find(key);
    return principal ? std::optional(principal->project) : std::nullopt;
  };
  http.metrics = [this](const std::string& project) {
    if (project != kDefaultProject) return RenderGauges(parts_.gauges(project));
    return RenderGauges(parts_.gauges(std::nullopt)) + metrics_.RenderCalls();
  };
  ASSIGN_OR_RETURN(http_, HttpServer::Start(std::move(http)));
  addresses_.port = http_->port();
  addresses_.url = absl::StrCat(options.tls ? "https://" : "http://", parts_.host.Endpoint(addresses_.port));
  return absl::OkStatus();
}

}  // namespace baton::sandbox
