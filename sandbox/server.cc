#include "sandbox/server.h"

#include <grpcpp/server.h>
#include <grpcpp/server_context.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <chrono>
#include <csignal>
#include <utility>

#include "base/files.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/sandbox.grpc.pb.h"
#include "sandbox/node.h"
#include "sandbox/stop_signals.h"

namespace baton::sandbox {
namespace {

template <typename Reply>
grpc::Status Answer(absl::StatusOr<Reply> result, Reply& reply) {
  if (!result.ok()) return ToGrpc(result.status());
  reply = *std::move(result);
  return grpc::Status::OK;
}

class Service final : public proto::SandboxNode::Service {
 public:
  explicit Service(Node& node) : node_(node) {}

  grpc::Status Create(grpc::ServerContext*, const proto::CreateSandboxRequest* request,
                      proto::CreateSandboxReply*) override {
    return ToGrpc(node_.Create(*request));
  }

  grpc::Status Exec(grpc::ServerContext*, const proto::ExecRequest* request, proto::ExecResult* reply) override {
    return Answer(node_.Exec(*request), *reply);
  }

  grpc::Status Destroy(grpc::ServerContext*, const proto::SandboxRef* request, proto::DestroySandboxReply*) override {
    return ToGrpc(node_.Destroy(*request));
  }

  grpc::Status RunOnce(grpc::ServerContext* context, const proto::RunOnceRequest* request,
                       proto::ExecResult* reply) override {
    return Answer(node_.RunOnce(*request, [context] { return context->IsCancelled(); }), *reply);
  }

  grpc::Status Pause(grpc::ServerContext*, const proto::PauseRequest* request, proto::PauseReply* reply) override {
    return Answer(node_.Pause(*request), *reply);
  }

  grpc::Status Claim(grpc::ServerContext*, const proto::ClaimRequest* request, proto::ClaimReply* reply) override {
    return Answer(node_.Claim(*request), *reply);
  }

 private:
  Node& node_;
};

// Whoever can connect can run code and read the blobs, so the socket is the user's alone.
absl::StatusOr<std::unique_ptr<grpc::Server>> ListenPrivately(const fs::path& socket, Service& service) {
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
  ASSIGN_OR_RETURN(auto host, container::Host::Open(options.guest_program, state->cgroup_record()));
  const Platform platform{std::move(host), options.base_image, BlobStore(options.blobs)};
  Node node(platform, *state);
  Service service(node);
  ASSIGN_OR_RETURN(const std::unique_ptr<grpc::Server> server, ListenPrivately(options.socket, service));

  platform.host->cgroups().RemoveUnadopted();  // It may wait for processes to end, so calls are served meanwhile.
  constexpr absl::Duration kTick = absl::Milliseconds(100);
  while (stop_signals.Await(kTick) == 0 && !node.ShouldExit(options.idle_limit)) {
    node.Expire();
    node.ReclaimMemory(kTick);
  }
  node.Close();
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  return absl::OkStatus();
}

}  // namespace baton::sandbox
