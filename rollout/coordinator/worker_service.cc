#include "rollout/coordinator/worker_service.h"

#include <grpcpp/server.h>
#include <grpcpp/server_context.h>

#include <deque>
#include <functional>
#include <utility>

#include "absl/synchronization/notification.h"
#include "base/clock.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/worker.grpc.pb.h"

namespace baton {
namespace {

// One worker's Serve call. Commands queue here, so that a slow worker never blocks the loop.
class InferenceStream final : public grpc::ServerBidiReactor<proto::InferenceReport, proto::InferenceCommand> {
 public:
  static InferenceStream* Start(CommitLoop& loop, WorkerCalls& calls) {
    const auto stream = std::make_shared<InferenceStream>(loop, calls);
    stream->self_ = stream;
    stream->StartRead(&stream->report_);
    return stream.get();
  }

  InferenceStream(CommitLoop& loop, WorkerCalls& calls) : loop_(loop), calls_(calls) {}

  void OnReadDone(bool ok) override {
    if (!ok) return End(absl::OkStatus());
    loop_.Post([self = self_, report = std::exchange(report_, {})] { self->OnReport(report); });
    const absl::MutexLock lock(mutex_);
    if (!ended_) StartRead(&report_);
  }

  void OnWriteDone(bool ok) override {
    const absl::MutexLock lock(mutex_);
    commands_.pop_front();
    if (ok && !ended_ && !commands_.empty()) StartWrite(&commands_.front());
  }

  void OnDone() override {
    loop_.Post([self = std::move(self_)] { self->calls_.EndLease(self->epoch_); });
  }

 private:
  void OnReport(const proto::InferenceReport& report) {
    const bool first = epoch_ == 0;
    if (const absl::Status lease = calls_.leases().OnWork(first ? report.epoch() : epoch_, MonotonicNow());
        !lease.ok()) {
      return End(lease);
    }
    if (!first) return calls_.OnReport(epoch_, report);
    epoch_ = report.epoch();
    // OnDone keeps this stream alive until it has ended the lease.
    calls_.OnStreamOpened(epoch_, {.send = std::bind_front(&InferenceStream::Send, this),
                                   .end = std::bind_front(&InferenceStream::End, this)});
  }

  void Send(proto::InferenceCommand command) {
    const absl::MutexLock lock(mutex_);
    if (ended_) return;
    commands_.push_back(std::move(command));
    if (commands_.size() == 1) StartWrite(&commands_.front());
  }

  void End(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (!std::exchange(ended_, true)) Finish(ToGrpc(status));
  }

  CommitLoop& loop_;
  WorkerCalls& calls_;
  std::shared_ptr<InferenceStream> self_;  // Held until gRPC is done with the call.
  proto::InferenceReport report_;
  uint64_t epoch_ = 0;  // Loop thread only.
  absl::Mutex mutex_;
  std::deque<proto::InferenceCommand> commands_ ABSL_GUARDED_BY(mutex_);  // The first is being written.
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

class Service final : public WorkerService,
                      public proto::Coordinator::WithCallbackMethod_Serve<proto::Coordinator::Service> {
 public:
  Service(CommitLoop& loop, WorkerCalls& calls) : loop_(loop), calls_(calls) {}

  ~Service() override {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
  }

  absl::Status Listen(const std::string& address) {
    ASSIGN_OR_RETURN(server_, baton::Listen(address, *this));
    return absl::OkStatus();
  }

  grpc::Status Join(grpc::ServerContext* context, const proto::JoinRequest* request, proto::Lease* reply) override {
    return OnLoop(*context, *reply, [this, request = *request](const auto& respond) { respond(calls_.Join(request)); });
  }

  grpc::Status Heartbeat(grpc::ServerContext* context, const proto::LeaseRef* lease,
                         proto::HeartbeatReply* reply) override {
    const uint64_t epoch = lease->epoch();
    const grpc::Status status = OnLoop(*context, *reply, [this, epoch](const auto& respond) {
      calls_.leases().OnHeartbeat(epoch, respond, MonotonicNow());
    });
    if (!status.ok()) loop_.Post([this, epoch] { calls_.EndLease(epoch); });
    return status;
  }

  grpc::Status Rewind(grpc::ServerContext* context, const proto::RewindRequest* request,
                      proto::RewindReply* reply) override {
    return Forward(*context, *request, *reply, &WorkerCalls::Rewind);
  }

  grpc::Status LeaseBatch(grpc::ServerContext* context, const proto::LeaseRef* lease,
                          proto::LeaseBatchReply* reply) override {
    const uint64_t epoch = lease->epoch();
    return UnderLease(*context, epoch, *reply,
                      [this, epoch](const auto& respond) { calls_.LeaseBatch(epoch, respond); });
  }

  grpc::Status CommitStep(grpc::ServerContext* context, const proto::CommitStepRequest* request,
                          proto::Acknowledged* reply) override {
    return Forward(*context, *request, *reply, &WorkerCalls::CommitStep);
  }

  grpc::Status PublishWeights(grpc::ServerContext* context, const proto::PublishWeightsRequest* request,
                              proto::WeightVersion* reply) override {
    return Forward(*context, *request, *reply, &WorkerCalls::PublishWeights);
  }

  grpc::Status ReportCheckpoint(grpc::ServerContext* context, const proto::ReportCheckpointRequest* request,
                                proto::KeptCheckpoints* reply) override {
    return Forward(*context, *request, *reply, &WorkerCalls::ReportCheckpoint);
  }

  grpc::ServerBidiReactor<proto::InferenceReport, proto::InferenceCommand>* Serve(
      grpc::CallbackServerContext*) override {
    return InferenceStream::Start(loop_, calls_);
  }

 private:
  // Runs `work(respond)` on the loop, and waits for it to respond, now or later. This call may be cancelled and return
  // before then, so `work` must own what it uses.
  template <typename Reply, typename Work>
  grpc::Status OnLoop(grpc::ServerContext& context, Reply& reply, Work work) {
    struct Pending {
      absl::StatusOr<Reply> result;
      absl::Notification durable;
    };
    const auto pending = std::make_shared<Pending>();
    const auto respond = [this, pending](absl::StatusOr<Reply> result) {
      pending->result = std::move(result);
      loop_.AfterCommit([pending] { pending->durable.Notify(); });
    };
    loop_.Post([work = std::move(work), respond] { work(respond); });
    while (!pending->durable.WaitForNotificationWithTimeout(absl::Milliseconds(25))) {
      if (context.IsCancelled()) return grpc::Status::CANCELLED;
    }
    if (pending->result.ok()) reply = *std::move(pending->result);
    return ToGrpc(pending->result.status());
  }

  template <typename Reply, typename Work>
  grpc::Status UnderLease(grpc::ServerContext& context, uint64_t epoch, Reply& reply, Work work) {
    return OnLoop(context, reply, [this, epoch, work = std::move(work)](const auto& respond) {
      const absl::Status lease = calls_.leases().OnWork(epoch, MonotonicNow());
      lease.ok() ? work(respond) : respond(lease);
    });
  }

  template <typename Request, typename Reply>
  grpc::Status Forward(grpc::ServerContext& context, const Request& request, Reply& reply,
                       absl::StatusOr<Reply> (WorkerCalls::*call)(const Request&)) {
    return UnderLease(context, request.epoch(), reply,
                      [this, request, call](const auto& respond) { respond((calls_.*call)(request)); });
  }

  CommitLoop& loop_;
  WorkerCalls& calls_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerService>> WorkerService::Start(const std::string& address, CommitLoop& loop,
                                                                    WorkerCalls& calls) {
  auto service = std::make_unique<Service>(loop, calls);
  RETURN_IF_ERROR(service->Listen(address));
  return service;
}

}  // namespace baton
