#include "sandbox/server.h"

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <chrono>
#include <csignal>
#include <utility>

#include "base/files.h"
#include "base/rpc.h"
#include "base/status.h"
#include "sandbox/node_service.h"
#include "sandbox/stop_signals.h"

namespace baton::sandbox {
namespace {

// Whoever can connect can run code and read the blobs, so the socket is the user's alone.
absl::StatusOr<std::unique_ptr<grpc::Server>> ListenPrivately(const fs::path& socket, grpc::Service& service) {
  const mode_t mask = ::umask(0077);
  auto server = Listen("unix:" + socket.string(), service);
  ::umask(mask);
  return server;
}

}  // namespace

absl::Status Serve(const ServerOptions& options) {
  if (constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - 1; options.socket.native().size() > kLongest) {
    return BadInput("the socket's path ", options.socket.string(), " is longer than ", kLongest, " bytes");
  }
  ASSIGN_OR_RETURN(std::optional<StateFolder> state, StateFolder::Open(options.state));
  if (!state) return absl::OkStatus();
  StopSignals stop_signals;
  PlatformOptions parts = options.platform;
  parts.cgroup_record = state->cgroup_record();
  ASSIGN_OR_RETURN(const Platform platform, Platform::Open(parts));
  auto node = std::make_shared<Node>(platform, *state);
  const std::unique_ptr<grpc::Service> service = NewNodeService([node](const grpc::ServerContext&) { return node; });
  ASSIGN_OR_RETURN(const std::unique_ptr<grpc::Server> server, ListenPrivately(options.socket, *service));

  platform.host->RemoveUnadopted();  // It may wait for processes to end, so calls are served meanwhile.
  constexpr absl::Duration kTick = absl::Milliseconds(100);
  while (stop_signals.Await(kTick) == 0 && !node->ShouldExit(options.idle_limit)) {
    node->Expire();
    node->ReclaimMemory(kTick);
  }
  node->Close();
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  return absl::OkStatus();
}

}  // namespace baton::sandbox
