#include "rollout/coordinator/sandbox_link.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <type_traits>
#include <utility>

#include "absl/time/clock.h"
#include "base/blocking_call.h"
#include "base/rpc.h"
#include "base/status.h"

namespace baton {
namespace {

// What the node gets for its own work, such as writing a sandbox's files, on top of a command's time limit.
constexpr absl::Duration kNodeAllowance = absl::Minutes(10);
constexpr absl::Duration kNodeStartAllowance = absl::Seconds(60);
constexpr absl::Duration kPauseAllowance = absl::Seconds(10);

// A sandbox that is lost while it is being created, or while it verifies, can be made again from the request alone.
template <typename Request>
int AttemptsAllowed(const absl::Status& failure) {
  if (IsUnanswered(failure)) return 100;
  const bool lost = absl::IsNotFound(failure) || absl::IsInternal(failure);
  return lost && !std::is_same_v<Request, proto::ExecRequest> ? 5 : 1;
}

}  // namespace

SandboxLink::SandboxLink(CommitLoop& loop, const std::string& address, uint64_t epoch, int max_commands)
    : loop_(loop),
      stub_(proto::SandboxNode::NewStub(Dial(address))),
      epoch_(epoch),
      free_command_slots_(max_commands) {}

SandboxLink::~SandboxLink() { AbandonCalls(); }

void SandboxLink::AbandonCalls() {
  mutex_.lock();
  const auto calls = calls_;
  mutex_.unlock();
  // A cancelled call's callback may run on this thread, and takes the lock.
  for (const auto& context : calls) context->TryCancel();
  const absl::MutexLock lock(mutex_, absl::Condition(this, &SandboxLink::Idle));
}

absl::StatusOr<proto::ClaimReply> SandboxLink::Claim(const std::vector<std::string>& keep) {
  proto::ClaimRequest request;
  request.set_epoch(epoch_);
  request.mutable_keep()->Assign(keep.begin(), keep.end());
  return WithContext(CallAndWait(*stub_, &proto::SandboxNode::Stub::Claim, request, kNodeStartAllowance),
                     "cannot reach the sandbox node");
}

absl::Status SandboxLink::Suspend() {
  suspended_ = true;
  AbandonCalls();
  proto::PauseRequest request;
  request.set_epoch(epoch_);
  request.set_all(true);
  return CallAndWait(*stub_, &proto::SandboxNode::Stub::Pause, request, kPauseAllowance).status();
}

template <typename Request, typename Reply>
void SandboxLink::Call(Method<Request, Reply> method, Request request, double command_seconds,
                       absl::AnyInvocable<void(absl::StatusOr<Reply>)> done, int attempt) {
  struct State {
    grpc::ClientContext context;
    Request request;
    Reply reply;
    absl::AnyInvocable<void(absl::StatusOr<Reply>)> done;
  };
  if (suspended_) return;
  auto call = std::make_shared<State>();
  call->request = std::move(request);
  call->done = std::move(done);
  call->context.set_wait_for_ready(true);
  call->context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(command_seconds) + kNodeAllowance));
  const std::shared_ptr<grpc::ClientContext> context(call, &call->context);
  {
    const absl::MutexLock lock(mutex_);
    calls_.insert(context);
  }
  const auto on_loop = [this, call, method, command_seconds, attempt](const absl::Status& status) {
    if (status.ok()) {
      call->done(std::move(call->reply));
    } else if (suspended_ || attempt < AttemptsAllowed<Request>(status)) {
      Call(method, std::move(call->request), command_seconds, std::move(call->done), attempt + 1);
    } else {
      call->done(status);
    }
  };
  (stub_->async()->*method)(&call->context, &call->request, &call->reply,
                            [this, on_loop, context](const grpc::Status& reply) {
                              loop_.Post([on_loop, status = FromGrpc(reply)] { on_loop(status); });
                              const absl::MutexLock lock(mutex_);
                              calls_.erase(context);
                            });
}

template <typename Request>
void SandboxLink::CallCommand(Method<Request, proto::ExecResult> method, Request request, OnResult done) {
  OnResult free_slot = [this, done = std::move(done)](absl::StatusOr<proto::ExecResult> result) mutable {
    ++free_command_slots_;
    StartQueuedCommands();
    done(std::move(result));
  };
  loop_.AfterCommit([this, method, request = std::move(request), done = std::move(free_slot)]() mutable {
    queued_commands_.emplace_back([this, method, request = std::move(request), done = std::move(done)]() mutable {
      const double seconds = request.command().timeout_seconds();
      Call(method, std::move(request), seconds, std::move(done));
    });
    StartQueuedCommands();
  });
}

void SandboxLink::StartQueuedCommands() {
  for (; free_command_slots_ > 0 && !queued_commands_.empty(); queued_commands_.pop_front()) {
    --free_command_slots_;
    queued_commands_.front()();
  }
}

proto::SandboxRef SandboxLink::Ref(const std::string& id) const {
  proto::SandboxRef ref;
  ref.set_epoch(epoch_);
  ref.set_id(id);
  return ref;
}

void SandboxLink::Create(const std::string& id, proto::SandboxSpec spec, absl::AnyInvocable<void(absl::Status)> done) {
  proto::CreateSandboxRequest request;
  *request.mutable_sandbox() = Ref(id);
  *request.mutable_spec() = std::move(spec);
  loop_.AfterCommit([this, request = std::move(request), done = std::move(done)]() mutable {
    Call<proto::CreateSandboxRequest, proto::CreateSandboxReply>(
        &Async::Create, std::move(request), 0,
        [done = std::move(done)](const auto& reply) mutable { done(reply.status()); });
  });
}

void SandboxLink::Exec(const std::string& id, const std::string& call_id, proto::Command command, OnResult done) {
  proto::ExecRequest request;
  *request.mutable_sandbox() = Ref(id);
  request.set_call_id(call_id);
  *request.mutable_command() = std::move(command);
  CallCommand<proto::ExecRequest>(&Async::Exec, std::move(request), std::move(done));
}

void SandboxLink::RunOnce(proto::SandboxSpec spec, proto::Command command, OnResult done) {
  proto::RunOnceRequest request;
  request.set_epoch(epoch_);
  *request.mutable_spec() = std::move(spec);
  *request.mutable_command() = std::move(command);
  CallCommand<proto::RunOnceRequest>(&Async::RunOnce, std::move(request), std::move(done));
}

// A sandbox that this fails to pause only keeps its memory.
void SandboxLink::Pause(const std::string& id, absl::AnyInvocable<void()> done) {
  proto::PauseRequest request;
  request.set_epoch(epoch_);
  request.add_ids(id);
  Call<proto::PauseRequest, proto::PauseReply>(&Async::Pause, std::move(request), 0,
                                               [done = std::move(done)](const auto&) mutable { done(); });
}

// A sandbox that this fails to destroy goes at the next Claim, or when its time to live ends.
void SandboxLink::Destroy(const std::string& id) {
  loop_.AfterCommit([this, id] {
    Call<proto::SandboxRef, proto::DestroySandboxReply>(&Async::Destroy, Ref(id), 0, [](const auto&) {});
  });
}

// No rollout has this id, and any call counts as a sign of life.
void SandboxLink::Ping() { Destroy("ping"); }

}  // namespace baton
