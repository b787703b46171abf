#include "audit/lab/lab.h"

#include <grpcpp/channel.h>

#include <atomic>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "base/blocking_call.h"
#include "base/status.h"
#include "proto/sandbox.grpc.pb.h"
#include "rollout/episode/agent.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/room.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/verifier.h"

namespace baton::audit {
namespace {

using Stub = proto::SandboxNode::Stub;
using Event = proto::RolloutEvent;

constexpr absl::Duration kNodeAllowance = absl::Minutes(10);
constexpr absl::Duration kRestartAllowance = absl::Minutes(1);
constexpr double kTimeToLiveSeconds = 120;  // So that little stays behind if we are killed.

}  // namespace

class Lab::Connection {
 public:
  explicit Connection(std::function<absl::StatusOr<std::string>()> find_node) : find_node_(std::move(find_node)) {}

  // A call that a dying node leaves unanswered is sent again to its successor.
  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                             const Request& request, double command_seconds = 0) {
    std::call_once(dialled_, [this] {
      const absl::StatusOr<std::string> address = find_node_();
      dial_status_ = address.status();
      if (address.ok()) stub_ = proto::SandboxNode::NewStub(Dial(*address));
    });
    RETURN_IF_ERROR(dial_status_);
    for (absl::Time give_up = absl::InfiniteFuture();; absl::SleepFor(absl::Milliseconds(20))) {
      Reply reply;
      absl::Status status = WaitForRoom([&] {
        grpc::ClientContext context;
        context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(command_seconds) + kNodeAllowance));
        if (!Track(context, true)) return absl::AbortedError("the audit was interrupted");
        const grpc::Status answer = (stub_.get()->*method)(&context, request, &reply);
        Track(context, false);
        return FromGrpc(answer);
      });
      if (status.ok()) return reply;
      give_up = std::min(give_up, absl::Now() + kRestartAllowance);
      if (!IsUnanswered(status) || absl::Now() > give_up) return status;
    }
  }

  void Cancel() {
    const absl::MutexLock lock(mutex_);
    cancelled_ = true;
    for (grpc::ClientContext* context : calls_) context->TryCancel();
  }

  std::string NewSandboxId() { return absl::StrCat("audit-", next_sandbox_++); }

 private:
  bool Track(grpc::ClientContext& context, bool in_progress) {
    const absl::MutexLock lock(mutex_);
    calls_.erase(&context);
    return in_progress && !cancelled_ && calls_.insert(&context).second;
  }

  const std::function<absl::StatusOr<std::string>()> find_node_;
  std::once_flag dialled_;
  absl::Status dial_status_;
  std::unique_ptr<Stub> stub_;
  std::atomic<uint64_t> next_sandbox_ = 0;
  absl::Mutex mutex_;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  absl::flat_hash_set<grpc::ClientContext*> calls_ ABSL_GUARDED_BY(mutex_);
};

Lab::Lab(std::function<absl::StatusOr<std::string>()> find_node, uint64_t epoch, BlobStore blobs)
    : epoch_(epoch), blobs_(std::move(blobs)), connection_(std::make_unique<Connection>(std::move(find_node))) {}

Lab::~Lab() = default;

void Lab::Cancel() { connection_->Cancel(); }

absl::StatusOr<proto::ExecResult> Lab::RunOnce(proto::SandboxSpec spec, proto::Command command) {
  proto::RunOnceRequest request;
  request.set_epoch(epoch_);
  *request.mutable_spec() = std::move(spec);
  *request.mutable_command() = std::move(command);
  return connection_->Call(&Stub::RunOnce, request, request.command().timeout_seconds());
}

absl::StatusOr<proto::ExecResult> Lab::Exec(const proto::SandboxRef& sandbox, std::string call_id,
                                            proto::Command command) {
  proto::ExecRequest request;
  *request.mutable_sandbox() = sandbox;
  request.set_call_id(std::move(call_id));
  *request.mutable_command() = std::move(command);
  return connection_->Call(&Stub::Exec, request, request.command().timeout_seconds());
}

absl::Status Lab::Act(const proto::Job& job, const proto::Task& task, const proto::SandboxRef& sandbox,
                      const std::vector<proto::Call>& calls, Rollout& rollout) {
  Event event;
  if (!task.setup().empty()) {
    ASSIGN_OR_RETURN(*event.mutable_setup(), Exec(sandbox, "setup", SetupCommand(task)));
    RETURN_IF_ERROR(rollout.Apply(event));
  }
  for (const proto::Call& call : calls) {
    if (ForcedEnding(job, task, rollout)) break;
    event.Clear();
    *event.mutable_reply()->add_calls() = call;
    RETURN_IF_ERROR(rollout.Apply(event));
    absl::StatusOr<proto::Command> command = CallCommand(job, task, call, rollout.CommandSeconds());
    ASSIGN_OR_RETURN(*event.mutable_result(), command.ok()
                                                  ? Exec(sandbox, absl::StrCat(rollout.events), *std::move(command))
                                                  : MalformedCallResult(command.status()));
    RETURN_IF_ERROR(rollout.Apply(event));
  }
  return absl::OkStatus();
}

absl::StatusOr<Rollout> Lab::Attempt(const proto::Job& job, const proto::Task& task,
                                     const std::vector<proto::Call>& calls, const std::string& answer) {
  proto::CreateSandboxRequest create;
  create.mutable_sandbox()->set_epoch(epoch_);
  create.mutable_sandbox()->set_id(connection_->NewSandboxId());
  *create.mutable_spec() = WatchedSandbox(job, task);
  create.mutable_spec()->set_ttl_seconds(kTimeToLiveSeconds);
  RETURN_IF_ERROR(connection_->Call(&Stub::Create, create).status());

  Rollout rollout;
  const auto play = [&]() -> absl::Status {
    Event event;
    event.mutable_dispatched();
    RETURN_IF_ERROR(rollout.Apply(event));
    RETURN_IF_ERROR(Act(job, task, create.sandbox(), calls, rollout));
    event = ForcedEnding(job, task, rollout).value_or(StopEvent(rollout, proto::FINISHED));
    if (event.has_stopped()) event.mutable_stopped()->set_answer(answer);
    RETURN_IF_ERROR(rollout.Apply(event));
    if (rollout.verdict) return absl::OkStatus();
    if (rollout.stopped->reason() == proto::ENVIRONMENT_CRASH) {
      std::optional<proto::ExecResult> trial;
      if (HasOwnImage(task)) {
        ASSIGN_OR_RETURN(trial, RunOnce(StartingSandbox(job, task, rollout, SetupFrom::kRecord), TrialCommand()));
      }
      *event.mutable_verdict() = CrashVerdict(job, trial);
      return rollout.Apply(event);
    }
    proto::Command command = VerifyCommand(job, task, rollout, /*untouched=*/false);
    ASSIGN_OR_RETURN(proto::ExecResult result,
                     task.shared_verifier() ? Exec(create.sandbox(), "verify", std::move(command))
                                            : RefusalAsCrash(RunOnce(VerifierSandbox(job, task, rollout), command)));
    std::optional<proto::ExecResult> control;
    if (!ReadReward(task, result).ok()) {
      ASSIGN_OR_RETURN(control, RunOnce(UntouchedSandbox(job, task, rollout),
                                        VerifyCommand(job, task, rollout, /*untouched=*/true)));
    }
    *event.mutable_verdict() = MakeVerdict(task, std::move(result), std::move(control));
    return rollout.Apply(event);
  };
  const absl::Status played = play();
  connection_->Call(&Stub::Destroy, create.sandbox()).IgnoreError();  // Its time to live is the fallback.
  RETURN_IF_ERROR(played);
  return rollout;
}

proto::Job DefaultJob() {
  proto::Job job;
  job.mutable_agent()->set_kind("script");
  return job;
}

}  // namespace baton::audit
