#include "rollout/coordinator/sandbox_link.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <type_traits>
#include <utility>

#include "absl/time/clock.h"
#include "base/blocking_call.h"
#include "base/clock.h"
#include "base/rpc.h"
#include "base/status.h"

namespace baton {
namespace {

// What the node gets for its own work, such as writing a sandbox's files, on top of a command's time limit.
constexpr absl::Duration kNodeAllowance = absl::Minutes(10);
constexpr absl::Duration kNodeStartAllowance = absl::Seconds(60);
constexpr absl::Duration kPauseAllowance = absl::Seconds(10);
constexpr absl::Duration kRetryStep = absl::Milliseconds(100);  // By which each pause before a new attempt grows.
constexpr absl::Duration kLongestAdmissionPause = absl::Seconds(2);
constexpr absl::Duration kTellingInterval = absl::Minutes(5);
constexpr int kSilentAttempts = 8;  // Enough for a node to be replaced.

// A sandbox that is lost while it is being created, or while it verifies, can be made again from the request alone.
template <typename Request>
int AttemptsAllowed(const absl::Status& failure) {
  if (std::is_same_v<Request, proto::SnapshotRequest>) return 1;
  if (IsUnanswered(failure)) return 100;
  const bool lost = absl::IsNotFound(failure) || absl::IsInternal(failure);
  return lost && !std::is_same_v<Request, proto::ExecRequest> ? 5 : 1;
}

}  // namespace

SandboxLink::SandboxLink(CommitLoop& loop, Options options)
    : loop_(loop),
      stub_(proto::SandboxNode::NewStub(Dial(options.address))),
      epoch_(options.epoch),
      longest_refusal_(options.longest_refusal),
      tell_(std::move(options.tell)),
      free_command_slots_(options.max_commands) {}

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
  // The node goes on without us, and the first call must leave the workers their grace while machines are stored.
  const absl::Duration allowance = std::exchange(suspended_, true) ? kPauseAllowance : kPauseAllowance / 5;
  AbandonCalls();
  proto::PauseRequest request;
  request.set_epoch(epoch_);
  request.set_all(true);
  return CallAndWait(*stub_, &proto::SandboxNode::Stub::Pause, request, allowance).status();
}

template <typename Request, typename Reply>
void SandboxLink::Call(Method<Request, Reply> method, std::shared_ptr<Request> request, double command_seconds,
                       OnReply<Reply> done, int attempt) {
  struct State {
    grpc::ClientContext context;
    std::shared_ptr<Request> request;
    Reply reply;
    OnReply<Reply> done;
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
      if (attempt > kSilentAttempts) TellOfWait("the sandbox node", status);
      Later((attempt - 1) * kRetryStep, [this, call, method, command_seconds, attempt] {
        Call(method, call->request, command_seconds, std::move(call->done), attempt + 1);
      });
    } else {
      call->done(status);
    }
  };
  (stub_->async()->*method)(&call->context, call->request.get(), &call->reply,
                            [this, on_loop, context](const grpc::Status& reply) {
                              loop_.Post([on_loop, status = FromGrpc(reply)] { on_loop(status); });
                              const absl::MutexLock lock(mutex_);
                              calls_.erase(context);
                            });
}

template <typename Request>
void SandboxLink::CallCommand(Method<Request, proto::ExecResult> method, std::shared_ptr<Request> request,
                              OnResult done) {
  OnResult free_slot = [this, done = std::move(done)](absl::StatusOr<proto::ExecResult> result) mutable {
    ++free_command_slots_;
    StartQueuedCommands();
    done(std::move(result));
  };
  loop_.AfterCommit([this, method, request = std::move(request), done = std::move(free_slot)]() mutable {
    queued_commands_.emplace_back([this, method, request = std::move(request), done = std::move(done)]() mutable {
      const double seconds = request->command().timeout_seconds();
      Call(method, std::move(request), seconds, std::move(done));
    });
    StartQueuedCommands();
  });
}

// A refused call holds no command slot while it waits, since the commands that would take one are what frees memory.
template <typename Reply>
void SandboxLink::UntilAdmitted(std::function<void(OnReply<Reply>)> send, OnReply<Reply> done, int attempt) {
  send([this, send, done = std::move(done), attempt](absl::StatusOr<Reply> reply) mutable {
    if (reply.ok()) refused_since_ = absl::InfiniteFuture();
    if (!absl::IsResourceExhausted(reply.status())) return done(std::move(reply));
    refused_since_ = std::min(refused_since_, MonotonicNow());
    if (MonotonicNow() - refused_since_ >= longest_refusal_) {
      return done(WithContext(reply.status(), "there was no room for a sandbox within sandbox.wait_seconds"));
    }
    TellOfWait("room for a sandbox", reply.status());
    Later(std::min(attempt * kRetryStep, kLongestAdmissionPause),
          [this, send = std::move(send), done = std::move(done), attempt]() mutable {
            UntilAdmitted<Reply>(std::move(send), std::move(done), attempt + 1);
          });
  });
}

void SandboxLink::Later(absl::Duration delay, CommitLoop::Work work) {
  delayed_.emplace(MonotonicNow() + delay, std::move(work));
}

void SandboxLink::Advance(absl::Time now) {
  while (!delayed_.empty() && delayed_.begin()->first <= now) delayed_.extract(delayed_.begin()).mapped()();
}

void SandboxLink::TellOfWait(std::string_view what, const absl::Status& cause) {
  if (MonotonicNow() - last_told_ < kTellingInterval) return;
  last_told_ = MonotonicNow();
  tell_(absl::StrCat("waiting for ", what, ": ", cause.message()));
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
  using Reply = proto::CreateSandboxReply;
  auto request = std::make_shared<proto::CreateSandboxRequest>();
  *request->mutable_sandbox() = Ref(id);
  *request->mutable_spec() = std::move(spec);
  loop_.AfterCommit([this, request, done = std::move(done)]() mutable {
    UntilAdmitted<Reply>(
        [this, request](OnReply<Reply> on_reply) {
          Call<proto::CreateSandboxRequest, Reply>(&Async::Create, request, 0, std::move(on_reply));
        },
        [done = std::move(done)](const absl::StatusOr<Reply>& reply) mutable { done(reply.status()); });
  });
}

void SandboxLink::Exec(const std::string& id, const std::string& call_id, proto::Command command, OnResult done) {
  proto::ExecRequest request;
  *request.mutable_sandbox() = Ref(id);
  request.set_call_id(call_id);
  *request.mutable_command() = std::move(command);
  CallCommand<proto::ExecRequest>(&Async::Exec, std::make_shared<proto::ExecRequest>(std::move(request)),
                                  std::move(done));
}

std::shared_ptr<proto::RunOnceRequest> SandboxLink::NewRunOnce(proto::SandboxSpec spec, proto::Command command) const {
  auto request = std::make_shared<proto::RunOnceRequest>();
  request->set_epoch(epoch_);
  *request->mutable_spec() = std::move(spec);
  *request->mutable_command() = std::move(command);
  return request;
}

void SandboxLink::RunOnce(proto::SandboxSpec spec, proto::Command command, OnResult done) {
  auto send = [this, request = NewRunOnce(std::move(spec), std::move(command))](OnResult on_result) {
    CallCommand<proto::RunOnceRequest>(&Async::RunOnce, request, std::move(on_result));
  };
  UntilAdmitted<proto::ExecResult>(std::move(send), std::move(done));
}

void SandboxLink::RunOnceUnlessFull(proto::SandboxSpec spec, proto::Command command, OnResult done) {
  CallCommand<proto::RunOnceRequest>(&Async::RunOnce, NewRunOnce(std::move(spec), std::move(command)), std::move(done));
}

void SandboxLink::Snapshot(const std::string& id, absl::AnyInvocable<void(absl::StatusOr<std::string>)> done) {
  auto request = std::make_shared<proto::SnapshotRequest>();
  *request->mutable_sandbox() = Ref(id);
  Call<proto::SnapshotRequest, proto::SnapshotReply>(
      &Async::Snapshot, request, 0,
      [done = std::move(done)](const absl::StatusOr<proto::SnapshotReply>& reply) mutable {
        reply.ok() ? done(reply->image()) : done(reply.status());
      });
}

// A sandbox that this fails to pause only keeps its memory.
void SandboxLink::Pause(const std::string& id, absl::AnyInvocable<void()> done) {
  auto request = std::make_shared<proto::PauseRequest>();
  request->set_epoch(epoch_);
  request->add_ids(id);
  Call<proto::PauseRequest, proto::PauseReply>(&Async::Pause, request, 0,
                                               [done = std::move(done)](const auto&) mutable { done(); });
}

// A sandbox that this fails to destroy goes at the next Claim, or when its time to live ends.
void SandboxLink::Destroy(const std::string& id, absl::AnyInvocable<void()> done) {
  loop_.AfterCommit([this, id, done = std::move(done)]() mutable {
    Call<proto::SandboxRef, proto::DestroySandboxReply>(&Async::Destroy, std::make_shared<proto::SandboxRef>(Ref(id)),
                                                        0, [done = std::move(done)](const auto&) mutable { done(); });
  });
}

// No rollout has this id, and any call counts as a sign of life.
void SandboxLink::Ping() {
  Destroy("ping", [] {});
}

}  // namespace baton
