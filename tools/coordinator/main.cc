// baton-coordinator RUN ADDRESS NODE_ADDRESS. The launcher starts it, and sends SIGTERM to preempt the job or SIGUSR1
// when it has given up on the worker. SIGUSR1 in the other direction says that the worker is stuck.
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/status.h"
#include "rollout/coordinator/coordinator.h"

namespace {

using Interruption = baton::Coordinator::Interruption;

std::atomic<Interruption> interruption = Interruption::kNone;

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return baton::ReportAndExitCode(baton::BadInput("usage: baton-coordinator RUN ADDRESS NODE_ADDRESS"));
  std::signal(SIGTERM, [](int) { interruption = Interruption::kPreempted; });
  std::signal(SIGUSR1, [](int) { interruption = Interruption::kNoWorker; });
  std::signal(SIGPIPE, SIG_IGN);  // A closed progress pipe must not end the job.
  const absl::StatusOr<baton::proto::Progress::State> state =
      baton::Coordinator::Run({.folder = {argv[1]},
                               .address = argv[2],
                               .node_address = argv[3],
                               .interruption = interruption,
                               .on_last_worker_silent = [launcher = ::getppid()] { ::kill(launcher, SIGUSR1); }});
  if (!state.ok()) return baton::ReportAndExitCode(state.status());
  return *state == baton::proto::Progress::PREEMPTED ? baton::kExitPreempted : 0;
}
