#include "sandbox/service/node_control.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "base/files.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/sandbox_cluster.grpc.pb.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {
namespace {

class NodeControl final : public proto::NodeControl::Service {
 public:
  NodeControl(std::string name, const Keys& keys, Tally& tally, fs::path drain_mark)
      : name_(std::move(name)), keys_(keys), tally_(tally), drain_mark_(std::move(drain_mark)) {
    tally_.SetDraining(::access(drain_mark_.c_str(), F_OK) == 0);
  }

  grpc::Status Report(grpc::ServerContext* call, const proto::NodeReportRequest* /*request*/,
                      proto::NodeReport* reply) override {
    return Answer(Authorise(*call), *reply);
  }

  grpc::Status Drain(grpc::ServerContext* call, const proto::DrainRequest* request, proto::NodeReport* reply) override {
    const absl::Status allowed = Authorise(*call);
    return Answer(allowed.ok() ? AsOurFailure(SetDraining(!request->undo())) : allowed, *reply);
  }

 private:
  absl::Status Authorise(const grpc::ServerContext& call) const {
    ASSIGN_OR_RETURN(const Principal caller, keys_.Authenticate(call));
    if (caller.is_gateway) return absl::OkStatus();
    return absl::PermissionDeniedError("this needs a key from the node's --gateway-key-file");
  }

  absl::Status SetDraining(bool draining) {
    const absl::MutexLock lock(mark_mutex_);
    if (draining) RETURN_IF_ERROR(WriteFileAtomically(drain_mark_, ""));
    if (!draining && ::unlink(drain_mark_.c_str()) != 0 && errno != ENOENT) {
      return ErrnoError("cannot remove " + drain_mark_.string());
    }
    tally_.SetDraining(draining);
    return absl::OkStatus();
  }

  grpc::Status Answer(const absl::Status& status, proto::NodeReport& reply) {
    if (!status.ok()) return ToGrpc(status);
    reply = tally_.Report();
    reply.set_name(name_);
    reply.set_process(process_);
    return grpc::Status::OK;
  }

  const std::string name_;
  const std::string process_ = RandomSecret();
  const Keys& keys_;
  Tally& tally_;
  const fs::path drain_mark_;
  absl::Mutex mark_mutex_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewNodeControl(std::string name, const Keys& keys, Tally& tally, fs::path drain_mark) {
  return std::make_unique<NodeControl>(std::move(name), keys, tally, std::move(drain_mark));
}

}  // namespace baton::sandbox
