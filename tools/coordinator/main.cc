// baton-coordinator RUN ADDRESS NODE_ADDRESS [--preempted] [--replacement]. The launcher starts it, and sends SIGTERM
// to preempt the job. The flags say that this notice has already been given, and that it takes over from one that died.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "audit/proof/auditor.h"
#include "base/status.h"
#include "rollout/backup/keeper.h"
#include "rollout/coordinator/coordinator.h"
#include "tools/cluster/submission.h"
#include "tools/launcher/run_lock.h"
#include "tools/launcher/signal_queue.h"

namespace {

std::atomic<bool> preempted = false;
std::atomic<bool> workers_preempted = false;

}  // namespace

int main(int argc, char** argv) {
  const auto has_flag = [&](std::string_view flag) {
    return std::count(argv + std::min(argc, 4), argv + argc, flag) > 0;
  };
  preempted = has_flag("--preempted");
  const bool is_replacement = has_flag("--replacement");
  if (argc != 4 + (preempted ? 1 : 0) + (is_replacement ? 1 : 0)) {
    return baton::ReportAndExitCode(
        baton::BadInput("usage: baton-coordinator RUN ADDRESS NODE_ADDRESS [--preempted] [--replacement]"));
  }
  std::signal(SIGTERM, [](int) { preempted = true; });
  std::signal(baton::kPreemptWorkersSignal, [](int) { workers_preempted = true; });
  std::signal(SIGPIPE, SIG_IGN);  // A closed progress pipe must not end the job.
  const baton::RunFolder folder{argv[1]};
  const std::optional<baton::Submission> submission = baton::Submission::Latest(folder).value_or(std::nullopt);
  const auto tell_launcher = [&submission, launcher = ::getppid()](const baton::proto::JoinRequest& worker) {
    if (submission && submission->IsActive()) submission->MarkStuck(worker.host(), worker.pid()).IgnoreError();
    if (worker.host() != baton::HostName()) return;
    ::sigqueue(launcher, baton::StuckWorkerSignal(), {.sival_int = static_cast<int>(worker.pid())});
  };
  const auto make_reviewer = [&](const baton::proto::Job& job, uint64_t epoch) {
    return baton::audit::MakeReviewer(job, argv[3], epoch, baton::BlobStore(folder.blobs()));
  };
  std::optional<baton::backup::Keeper> backup;
  const auto start_backup = [&](const baton::proto::Job& job) {
    if (!job.backup().location().empty()) backup.emplace(folder, job.backup());
  };
  const absl::StatusOr<baton::proto::Progress::State> state =
      baton::Coordinator::Run({.folder = folder,
                               .address = argv[2],
                               .node_address = argv[3],
                               .is_replacement = is_replacement,
                               .preempted = preempted,
                               .workers_preempted = workers_preempted,
                               .on_stuck_worker = tell_launcher,
                               .make_reviewer = make_reviewer,
                               .on_opened = start_backup});
  const bool was_preempted = state.ok() && *state == baton::proto::Progress::PREEMPTED;
  const int exit_code = was_preempted ? baton::kExitPreempted : baton::ReportAndExitCode(state.status());
  preempted = false;  // Only a further notice cuts the backup short.
  if (backup && !backup->Finish(/*give_up=*/preempted)) std::_Exit(exit_code);
  return exit_code;
}
