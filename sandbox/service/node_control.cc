#include "sandbox/service/node_control.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/sandbox_cluster.grpc.pb.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {
namespace {

// Ten of a gateway's intervals between reports.
constexpr absl::Duration kAudienceMemory = absl::Seconds(5);

class NodeControl final : public proto::NodeControl::Service {
 public:
  NodeControl(NodeControlOptions options, const Keys& keys, Tally& tally, Audience& audience)
      : options_(std::move(options)), keys_(keys), tally_(tally), audience_(audience) {
    tally_.SetDraining(::access(options_.drain_mark.c_str(), F_OK) == 0);
  }

  grpc::Status Report(grpc::ServerContext* call, const proto::NodeReportRequest* /*request*/,
                      proto::NodeReport* reply) override {
    grpc::Status status = Answer(Authorise(*call), *reply);
    if (status.ok()) audience_.NoteReport(call->peer(), IsDrained(*reply));
    return status;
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
    if (draining) RETURN_IF_ERROR(WriteFileAtomically(options_.drain_mark, ""));
    if (!draining && ::unlink(options_.drain_mark.c_str()) != 0 && errno != ENOENT) {
      return ErrnoError("cannot remove " + options_.drain_mark.string());
    }
    tally_.SetDraining(draining);
    return absl::OkStatus();
  }

  grpc::Status Answer(const absl::Status& status, proto::NodeReport& reply) {
    if (!status.ok()) return ToGrpc(status);
    reply = tally_.Report();
    reply.set_name(options_.name);
    reply.set_demands_gateway_key(options_.demands_gateway_key);
    reply.set_started_unix_nanos(absl::ToUnixNanos(started_));
    reply.set_process(process_);
    return grpc::Status::OK;
  }

  const NodeControlOptions options_;
  const absl::Time started_ = absl::Now();
  const std::string process_ = RandomSecret();
  const Keys& keys_;
  Tally& tally_;
  Audience& audience_;
  absl::Mutex mark_mutex_;
};

}  // namespace

void Audience::NoteReport(const std::string& peer, bool is_drained) {
  const absl::Time now = MonotonicNow();
  const absl::MutexLock lock(mutex_);
  std::erase_if(unaware_, [&](const auto& one) { return one.first == peer || now - one.second > kAudienceMemory; });
  if (!is_drained) unaware_[peer] = now;
}

void Audience::AwaitAllKnowItIsDrained() {
  const auto all_know = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return unaware_.empty(); };
  const absl::MutexLock lock(mutex_);
  absl::Time latest = absl::InfinitePast();
  for (const auto& [peer, asked_at] : unaware_) latest = std::max(latest, asked_at);
  mutex_.AwaitWithTimeout(absl::Condition(&all_know), latest + kAudienceMemory - MonotonicNow());
}

std::unique_ptr<grpc::Service> NewNodeControl(NodeControlOptions options, const Keys& keys, Tally& tally,
                                              Audience& audience) {
  return std::make_unique<NodeControl>(std::move(options), keys, tally, audience);
}

}  // namespace baton::sandbox
