#include "sandbox/service/proxy.h"

#include <grpcpp/server.h>
#include <grpcpp/server_context.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/sandbox_blobs.grpc.pb.h"
#include "proto/sandbox_cluster.grpc.pb.h"
#include "sandbox/service/errand.h"
#include "sandbox/service/gateway_calls.h"
#include "sandbox/service/keys.h"
#include "sandbox/state_folder.h"
#include "sandbox/stop_signals.h"

namespace baton::sandbox {
namespace {

constexpr char kOwnerFile[] = "owner";
constexpr char kPlacedFolder[] = "placed";
constexpr absl::Duration kProxyTick = absl::Milliseconds(100);

template <typename Request>
uint64_t EpochOf(const Request& request) {
  if constexpr (requires { request.epoch(); }) {
    return request.epoch();
  } else {
    return request.sandbox().epoch();
  }
}

// It keeps the epoch too, since the service forgets an owner that is idle.
class Proxy final : public proto::SandboxNode::Service {
 public:
  // `gateway` is null for a service that is no gateway.
  Proxy(const Upstream& upstream, std::unique_ptr<GatewayCalls> gateway, const ProxyOptions& options,
        StateFolder& state)
      : upstream_(upstream), gateway_(std::move(gateway)), options_(options), state_(state) {}

#define BATON_FORWARD(Name, Request, Reply)                                                                            \
  grpc::Status Name(grpc::ServerContext* caller, const proto::Request* request, proto::Reply* reply) override {        \
    return ToGrpc(Forward(*caller, EpochOf(*request), /*is_last=*/false, [&](Errand& errand) {                         \
      return gateway_ ? gateway_->Name(errand, *request, *reply) : errand.Exchange(&NodeStub::Name, *request, *reply); \
    }));                                                                                                               \
  }
  BATON_FORWARD(Create, CreateSandboxRequest, CreateSandboxReply)
  BATON_FORWARD(Exec, ExecRequest, ExecResult)
  BATON_FORWARD(Destroy, SandboxRef, DestroySandboxReply)
  BATON_FORWARD(RunOnce, RunOnceRequest, ExecResult)
  BATON_FORWARD(Pause, PauseRequest, PauseReply)
  BATON_FORWARD(Snapshot, SnapshotRequest, SnapshotReply)
  BATON_FORWARD(Update, UpdateSandboxRequest, SandboxInfo)
  BATON_FORWARD(List, ListSandboxesRequest, ListSandboxesReply)
#undef BATON_FORWARD

  grpc::Status Claim(grpc::ServerContext* caller, const proto::ClaimRequest* request,
                     proto::ClaimReply* reply) override {
    const bool is_last = request->shut_down() && request->keep().empty();
    const absl::Status status = Forward(*caller, request->epoch(), is_last, [&](Errand& errand) {
      return gateway_ ? gateway_->Claim(errand, *request, *reply) : errand.Call(&NodeStub::Claim, *request, *reply);
    });
    reply->set_pid(::getpid());
    const absl::MutexLock lock(mutex_);
    if (status.ok() && request->shut_down() && reply->alive().empty()) closed_ = dismissed_ = true;
    return ToGrpc(status);
  }

  void SweepIfDue() {
    absl::ReleasableMutexLock lock(mutex_);
    const uint64_t epoch = state_.epoch();
    if (closed_ || gateway_ == nullptr) return;
    lock.Release();
    gateway_->SweepIfDue(upstream_, epoch);
  }

  // An idle proxy also leaves if the service does not answer. The next one on its state folder finds the sandboxes.
  bool ShouldExit() {
    absl::ReleasableMutexLock lock(mutex_);
    if (closed_ || calls_ > 0 || MonotonicNow() - last_call_ <= options_.idle_limit) return closed_;
    const absl::Time asked = last_call_ = MonotonicNow();
    proto::ListSandboxesRequest request;
    request.set_epoch(state_.epoch());
    lock.Release();
    proto::ListSandboxesReply reply;
    Errand(upstream_).Call(&NodeStub::List, request, reply).IgnoreError();
    const absl::MutexLock again(mutex_);
    return closed_ |= reply.sandboxes().empty() && calls_ == 0 && last_call_ == asked;
  }

  // Ends the sandboxes, and refuses all later calls as Unavailable.
  absl::Status Close() {
    absl::ReleasableMutexLock lock(mutex_);
    const bool has_no_sandbox = std::exchange(closed_, true);
    if (dismissed_) {
      state_.Forget();
      ::unlink((options_.state / kOwnerFile).c_str());
      std::error_code ignored;
      fs::remove_all(options_.state / kPlacedFolder, ignored);
    }
    if (has_no_sandbox) return absl::OkStatus();
    proto::ClaimRequest request;
    request.set_epoch(state_.epoch());
    request.set_shut_down(true);
    lock.Release();
    proto::ClaimReply reply;
    return WithContext(Errand(upstream_).Call(&NodeStub::Claim, request, reply), "the sandboxes are left to expire");
  }

 private:
  // A proxy that is about to end for good needs no stored epoch, and a full disk must not keep it from ending.
  absl::Status Enter(uint64_t epoch, bool is_last) {
    const absl::MutexLock lock(mutex_);
    if (closed_) return absl::UnavailableError("the sandbox node is shutting down");
    if (epoch < state_.epoch()) {
      return absl::FailedPreconditionError(absl::StrCat("epoch ", epoch, " is older than ", state_.epoch()));
    }
    if (absl::Status stored = state_.StoreEpoch(epoch); !stored.ok() && !is_last) return stored;
    ++calls_;
    return absl::OkStatus();
  }

  void Leave() {
    const absl::MutexLock lock(mutex_);
    --calls_;
    last_call_ = MonotonicNow();
  }

  absl::Status Forward(const grpc::ServerContext& caller, uint64_t epoch, bool is_last,
                       absl::FunctionRef<absl::Status(Errand&)> call) {
    RETURN_IF_ERROR(Enter(epoch, is_last));
    const absl::Cleanup leave = [this] { Leave(); };
    Errand errand(upstream_, &caller);
    return call(errand);
  }

  const Upstream& upstream_;
  const std::unique_ptr<GatewayCalls> gateway_;
  const ProxyOptions& options_;
  absl::Mutex mutex_;
  StateFolder& state_ ABSL_GUARDED_BY(mutex_);
  int calls_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_call_ ABSL_GUARDED_BY(mutex_) = MonotonicNow();
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool dismissed_ ABSL_GUARDED_BY(mutex_) = false;  // By a Claim, so no successor needs the epoch or the owner.
};

// Whether it is a gateway.
absl::StatusOr<bool> Greet(const Upstream& upstream) {
  const std::string& service = upstream.remote->addresses();
  proto::ListNodesReply nodes;
  absl::Status status = Errand(upstream).Call(&proto::Gateway::Stub::ListNodes, proto::ListNodesRequest(), nodes);
  const bool is_gateway = !absl::IsUnimplemented(status);
  if (proto::BlobIds none; !is_gateway) {
    status = Errand(upstream).Call(&proto::SandboxBlobs::Stub::FindMissing, proto::BlobIds(), none);
  }
  if (absl::IsUnauthenticated(status)) {
    return BadInput("the sandbox service at ", service,
                    upstream.key.empty() ? " needs a key in $" : " does not accept the key in $", kKeyVariable);
  }
  if (absl::IsUnimplemented(status)) return BadInput(service, " is not a sandbox service of Baton's");
  RETURN_IF_ERROR(status);
  if (!is_gateway && upstream.remote->replicas() > 1) {
    return BadInput("several addresses must be those of gateways, and ", service, " includes a `baton sandbox serve`");
  }
  return is_gateway;
}

}  // namespace

absl::Status RunProxy(const ProxyOptions& options) {
  if (constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - 1; options.socket.native().size() > kLongest) {
    return BadInput("the socket's path ", options.socket.string(), " is longer than ", kLongest, " bytes");
  }
  ASSIGN_OR_RETURN(std::optional<StateFolder> state, StateFolder::Open(options.state));
  if (!state) return absl::OkStatus();
  StopSignals stop_signals;
  Upstream upstream{.key = options.key, .patience = options.patience, .blobs = options.blobs};
  ASSIGN_OR_RETURN(upstream.owner, KeptSecret(options.state / kOwnerFile));
  ASSIGN_OR_RETURN(upstream.remote, RemoteService::Create(options.service, options.authorities));
  ASSIGN_OR_RETURN(upstream.is_gateway, Greet(upstream));
  std::unique_ptr<GatewayCalls> gateway;
  if (upstream.is_gateway) {
    ASSIGN_OR_RETURN(std::unique_ptr<PlacedIds> ids, PlacedIds::Open(options.state / kPlacedFolder));
    gateway = std::make_unique<GatewayCalls>(std::move(ids));
  }

  Proxy proxy(upstream, std::move(gateway), options, *state);
  const mode_t mask = ::umask(0077);  // Whoever can connect can use the key and read the blobs.
  const absl::StatusOr<std::unique_ptr<grpc::Server>> server = Listen("unix:" + options.socket.string(), proxy);
  ::umask(mask);
  RETURN_IF_ERROR(server.status());
  const std::jthread sweeper([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); absl::SleepFor(kProxyTick)) proxy.SweepIfDue();
  });
  while (stop_signals.Await(kProxyTick) == 0 && !proxy.ShouldExit()) continue;
  absl::Status closed = proxy.Close();
  (*server)->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  return closed;
}

}  // namespace baton::sandbox
