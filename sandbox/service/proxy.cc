#include "sandbox/service/proxy.h"

#include <grpcpp/server.h>
#include <grpcpp/server_context.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>
#include <set>
#include <type_traits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/rpc.h"
#include "base/sha256.h"
#include "base/status.h"
#include "proto/sandbox.grpc.pb.h"
#include "proto/sandbox_blobs.grpc.pb.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/remote.h"
#include "sandbox/state_folder.h"
#include "sandbox/stop_signals.h"
#include "storage/blob_store.h"

namespace baton::sandbox {
namespace {

using NodeStub = proto::SandboxNode::Stub;
using BlobStub = proto::SandboxBlobs::Stub;
template <typename Stub, typename Request, typename Reply>
using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Reply*);

constexpr char kOwnerFile[] = "owner";

void AddBlobIds(const google::protobuf::RepeatedPtrField<proto::FileChange>& files, std::set<std::string>& ids) {
  for (const proto::FileChange& file : files) {
    if (!file.blob().empty()) ids.insert(file.blob());
  }
}

template <typename Message>
std::set<std::string> BlobsNamedBy(const Message& message) {
  std::set<std::string> ids;
  if constexpr (requires { message.spec(); }) AddBlobIds(message.spec().files(), ids);
  if constexpr (requires { message.command(); }) AddBlobIds(message.command().files(), ids);
  if constexpr (requires { message.changes(); }) AddBlobIds(message.changes(), ids);
  return ids;
}

template <typename Request>
uint64_t EpochOf(const Request& request) {
  if constexpr (requires { request.epoch(); }) {
    return request.epoch();
  } else {
    return request.sandbox().epoch();
  }
}

// The calls to the service that one piece of work needs. They end with `caller`, if there is one.
struct Errand {
  RemoteService& remote;
  const ProxyOptions& options;
  const grpc::ServerContext* caller = nullptr;

  template <typename Stub, typename Request, typename Reply>
  absl::Status Call(Method<Stub, Request, Reply> method, const Request& request, Reply& reply) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<grpc::Channel> channel, remote.Connect(options.patience));
    const auto context =
        caller == nullptr ? std::make_unique<grpc::ClientContext>() : grpc::ClientContext::FromServerContext(*caller);
    if (caller == nullptr) context->set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(30)));
    remote.Identify(*context);
    Stub stub(channel);
    const absl::Status status = FromGrpc((stub.*method)(context.get(), request, &reply));
    return absl::IsUnavailable(status) ? WithContext(status, "the sandbox service at " + options.service) : status;
  }

  // A blob that is lost here is left out and noted in `loss`, so that the service deals with it as a node does.
  absl::Status Upload(const std::set<std::string>& ids, absl::Status& loss) const {
    if (ids.empty()) return absl::OkStatus();
    proto::BlobIds wanted;
    proto::BlobIds missing;
    wanted.mutable_ids()->Add(ids.begin(), ids.end());
    RETURN_IF_ERROR(Call(&BlobStub::FindMissing, wanted, missing));
    for (const std::string& id : missing.ids()) {
      if (!ids.contains(id))
        return absl::InternalError("the sandbox service asked for a blob that is not its business");
      absl::StatusOr<std::string> content = WithContext(BlobStore(options.blobs).Get(id), "cannot read a blob");
      if (const absl::Status& status = content.status(); !status.ok()) {
        const bool is_lost = absl::IsNotFound(status) || absl::IsDataLoss(status) || absl::IsInvalidArgument(status);
        if (!is_lost) return AsOurFailure(status);
        loss.Update(absl::DataLossError(status.message()));
        continue;
      }
      proto::Blob blob;
      proto::BlobId stored;
      blob.set_id(id);
      blob.set_content(*std::move(content));
      RETURN_IF_ERROR(Call(&BlobStub::Put, blob, stored));
    }
    return absl::OkStatus();
  }

  absl::Status Download(const std::set<std::string>& ids) const {
    const BlobStore blobs(options.blobs);
    for (const std::string& id : ids) {
      absl::StatusOr<std::string> content = blobs.Get(id);
      if (!content.ok()) {
        proto::BlobId wanted;
        proto::Blob blob;
        wanted.set_id(id);
        RETURN_IF_ERROR(Call(&BlobStub::Get, wanted, blob));
        if (Sha256Hex(blob.content()) != id) return absl::DataLossError("the sandbox service sent a damaged blob");
        content = std::move(*blob.mutable_content());
      }
      // Putting one that is here already spares it from collection.
      RETURN_IF_ERROR(AsOurFailure(WithContext(blobs.Put(*content).status(), "cannot record file changes")));
    }
    return absl::OkStatus();
  }
};

// It keeps the epoch too, since the service forgets an owner that is idle.
class Proxy final : public proto::SandboxNode::Service {
 public:
  Proxy(RemoteService& remote, const ProxyOptions& options, StateFolder& state)
      : remote_(remote), options_(options), state_(state) {}

#define BATON_FORWARD(Name, Request, Reply)                                                                     \
  grpc::Status Name(grpc::ServerContext* caller, const proto::Request* request, proto::Reply* reply) override { \
    return ToGrpc(Forward(&NodeStub::Name, *caller, *request, *reply));                                         \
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
    const absl::Status status = Forward(&NodeStub::Claim, *caller, *request, *reply, is_last);
    reply->set_pid(::getpid());
    const absl::MutexLock lock(mutex_);
    if (status.ok() && request->shut_down() && reply->alive().empty()) closed_ = dismissed_ = true;
    return ToGrpc(status);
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
    Errand{remote_, options_}.Call(&NodeStub::List, request, reply).IgnoreError();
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
    }
    if (has_no_sandbox) return absl::OkStatus();
    proto::ClaimRequest request;
    request.set_epoch(state_.epoch());
    request.set_shut_down(true);
    lock.Release();
    proto::ClaimReply reply;
    return WithContext(Errand{remote_, options_}.Call(&NodeStub::Claim, request, reply),
                       "the sandboxes are left to expire");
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

  template <typename Request, typename Reply>
  absl::Status Forward(Method<NodeStub, Request, Reply> method, const grpc::ServerContext& caller,
                       const Request& request, Reply& reply, bool is_last = false) {
    RETURN_IF_ERROR(Enter(EpochOf(request), is_last));
    const absl::Cleanup leave = [this] { Leave(); };
    const Errand errand{remote_, options_, &caller};
    absl::Status loss;
    RETURN_IF_ERROR(errand.Upload(BlobsNamedBy(request), loss));
    const absl::Status status = errand.Call(method, request, reply);
    if (!status.ok()) return absl::IsDataLoss(status) && !loss.ok() ? loss : status;
    return errand.Download(BlobsNamedBy(reply));
  }

  RemoteService& remote_;
  const ProxyOptions& options_;
  absl::Mutex mutex_;
  StateFolder& state_ ABSL_GUARDED_BY(mutex_);
  int calls_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_call_ ABSL_GUARDED_BY(mutex_) = MonotonicNow();
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool dismissed_ ABSL_GUARDED_BY(mutex_) = false;  // By a Claim, so no successor needs the epoch or the owner.
};

absl::Status Greet(RemoteService& remote, const ProxyOptions& options) {
  proto::BlobIds none;
  absl::Status status = Errand{remote, options}.Call(&BlobStub::FindMissing, proto::BlobIds(), none);
  if (absl::IsUnauthenticated(status)) {
    return BadInput("the sandbox service at ", options.service,
                    options.key.empty() ? " needs a key in $" : " does not accept the key in $", kKeyVariable);
  }
  if (absl::IsUnimplemented(status)) return BadInput(options.service, " is not a sandbox service of Baton's");
  return status;
}

}  // namespace

absl::Status RunProxy(const ProxyOptions& options) {
  if (constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - 1; options.socket.native().size() > kLongest) {
    return BadInput("the socket's path ", options.socket.string(), " is longer than ", kLongest, " bytes");
  }
  ASSIGN_OR_RETURN(std::optional<StateFolder> state, StateFolder::Open(options.state));
  if (!state) return absl::OkStatus();
  StopSignals stop_signals;
  ASSIGN_OR_RETURN(std::string owner, KeptSecret(options.state / kOwnerFile));
  ASSIGN_OR_RETURN(const std::unique_ptr<RemoteService> remote,
                   RemoteService::Create(options.service, options.key, std::move(owner)));
  RETURN_IF_ERROR(Greet(*remote, options));

  Proxy proxy(*remote, options, *state);
  const mode_t mask = ::umask(0077);  // Whoever can connect can use the key and read the blobs.
  const absl::StatusOr<std::unique_ptr<grpc::Server>> server = Listen("unix:" + options.socket.string(), proxy);
  ::umask(mask);
  RETURN_IF_ERROR(server.status());
  while (stop_signals.Await(absl::Milliseconds(100)) == 0 && !proxy.ShouldExit()) continue;
  absl::Status closed = proxy.Close();
  (*server)->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  return closed;
}

}  // namespace baton::sandbox
