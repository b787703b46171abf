#include <grpcpp/channel.h>

#include <algorithm>
#include <csignal>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/rpc.h"
#include "base/status.h"
#include "tools/cluster/role_context.h"
#include "tools/launcher/announcement.h"
#include "tools/launcher/external_trainer.h"
#include "tools/launcher/worker_process.h"

namespace baton {
namespace {

constexpr absl::Duration kAnswerAllowance = absl::Seconds(2);

bool CoordinatorAnswers(const std::string& address) {
  if (!TlsAddress::Parse(address)) return false;
  const std::shared_ptr<grpc::Channel> channel = Dial(address);
  const auto deadline = absl::ToChronoTime(absl::Now() + kAnswerAllowance);
  while (true) {
    const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return true;
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE || !channel->WaitForStateChange(state, deadline)) return false;
  }
}

// Keeps its allocation while the coordinator is away, and starts its process again for each coordinator.
class WorkerRole {
 public:
  WorkerRole(const RoleContext& role, const PlannedWorker& worker, const Seat& seat, RunLock lock)
      : role_(role),
        lock_(std::move(lock)),
        budget_(role.folder, role.run.job().launcher().max_restarts()),
        process_(role.folder, role.run, worker, seat) {}

  absl::StatusOr<int> Run() {
    while (IsStillWanted(role_) && role_.submission.WantsWorkers()) {
      RETURN_IF_ERROR(process_.started() ? Check() : StartIfItCanJoin());
      if (AwaitNotice()) return Leave(kExitPreempted);
    }
    if (IsTrainingOver(role_.folder, role_.run)) process_.AwaitEnd();
    return Leave(0);
  }

 private:
  absl::Status StartIfItCanJoin() {
    coordinator_ = AnnouncedCoordinator(role_.folder);
    if (!CoordinatorAnswers(coordinator_)) {
      if (MonotonicNow() - waiting_since_ < absl::Minutes(1)) return absl::OkStatus();
      waiting_since_ = MonotonicNow();
      const std::optional<TlsAddress> address = TlsAddress::Parse(coordinator_);
      std::fprintf(stderr, "waiting for the coordinator%s\n",
                   address ? (", which does not answer at " + address->Endpoint()).c_str() : " to start");
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(process_.Start(coordinator_));
    return lock_.Publish({process_.Describe()});
  }

  absl::Status Check() {
    if (role_.submission.IsStuck(process_.Describe())) process_.Signal(SIGKILL);
    if (!process_.ExitCode()) return absl::OkStatus();
    absl::SleepFor(absl::Milliseconds(500));  // It may have failed because its coordinator is ending.
    const bool was_left_alone = AnnouncedCoordinator(role_.folder) != coordinator_ ||
                                !role_.submission.WantsWorkers() || !CoordinatorAnswers(coordinator_);
    if (!was_left_alone && process_.IsDone()) return absl::OkStatus();
    RETURN_IF_ERROR(lock_.Publish({}));
    waiting_since_ = MonotonicNow();
    if (!was_left_alone) return process_.Bury(budget_);
    process_.Kill();
    return absl::OkStatus();
  }

  int Leave(int exit_code) {
    if (!process_.started()) return exit_code;
    process_.Signal(SIGTERM);
    const absl::Duration grace = absl::Seconds(role_.run.job().worker().grace_seconds());
    const absl::Time deadline = MonotonicNow() + grace + kWorkerExitAllowance;
    while (!process_.ExitCode() && MonotonicNow() < deadline) AwaitNotice();
    return exit_code;
  }

  const RoleContext& role_;
  const RunLock lock_;
  RestartBudget budget_;
  WorkerProcess process_;
  std::string coordinator_;
  absl::Time waiting_since_ = MonotonicNow();
};

}  // namespace

absl::StatusOr<int> RunWorkerRole(const RoleContext& role, int rank) {
  const std::vector<PlannedWorker> workers = PlanWorkers(role.run.job(), role.run.kind());
  const Seat seat{.rank = rank,
                  .local_rank = NumberFromEnvironment("SLURM_LOCALID").value_or(rank),
                  .rank_host = role.plan.ranks_may_spread ? role.host : ""};
  ASSIGN_OR_RETURN(RunLock lock, role.submission.Enter());
  return WorkerRole(role, *std::ranges::find(workers, role.name, &PlannedWorker::name), seat, std::move(lock)).Run();
}

}  // namespace baton
