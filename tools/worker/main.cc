// baton-worker: the process that holds a device. `baton run` starts it.
#include <sys/prctl.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/exceptions.h"
#include "base/status.h"
#include "inference/threads.h"
#include "model/ranks/rank_group.h"
#include "tools/worker/followers.h"
#include "tools/worker/notice_signals.h"
#include "tools/worker/worker.h"

namespace baton {
namespace {

// Nothing is left to save, and the worker's destructor could wait for as long as a lease lasts.
[[noreturn]] void ExitWith(const absl::Status& status) {
  const int exit_code = !status.ok() && SignalHasCome() ? kExitPreempted : ReportAndExitCode(status);
  std::fflush(nullptr);
  std::_Exit(exit_code);
}

absl::Status CheckRanks(const RankOptions& ranks, const WorkerOptions& options) {
  if (ranks.rank >= ranks.size) return BadInput("--rank must be below --ranks, ", ranks.size, ", not ", ranks.rank);
  if (ranks.size == 1) return absl::OkStatus();
  if (ranks.rendezvous.empty()) return BadInput("--ranks above 1 needs --rendezvous, a folder that they all share");
  if (options.inference && options.trainer)
    return BadInput("--ranks above 1 needs --roles inference or --roles trainer");
  return absl::OkStatus();
}

[[noreturn]] void RunAlone(const WorkerOptions& options) {
  Worker worker(options);
  OnFirstSignal([&worker] { worker.Preempt(); });
  ExitWith(worker.Run());
}

[[noreturn]] void RunAsRank(WorkerOptions options, const RankOptions& ranks) {
  const absl::StatusOr<RankGroup*> joined = RankGroup::Join(ranks);
  if (!joined.ok()) ExitWith(joined.status());
  RankGroup& group = *(options.group = *joined);
  OnFirstSignal([&group] { group.GiveNotice(); });
  if (ranks.rank > 0) group.Exit(CatchExceptions("following rank 0", [&] { return FollowRankZero(options); }));
  Worker worker(options);
  group.OnNotice([&worker] { worker.Preempt(); });
  group.Exit(worker.Run());
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  baton::LimitSpinWaiting();
  baton::RemoveOpenMpMarker();

  baton::WorkerOptions options;
  baton::RankOptions ranks;
  std::vector<std::string> roles = {"inference", "trainer"};
  double rank_timeout = absl::ToDoubleSeconds(ranks.timeout);
  const CLI::Range count(1, 1 << 16), index(0, 1 << 16);
  CLI::App app("Samples and trains for a job's coordinator.", "baton-worker");
  app.add_option("--coordinator", options.coordinator, "The coordinator's address")->required();
  app.add_option("--roles", roles, "Either or both, with a comma between")
      ->delimiter(',')
      ->check(CLI::IsMember({"inference", "trainer"}))
      ->capture_default_str();
  app.add_option("--cores-shared-by", options.cores_shared_by, "How many workers divide this machine's cores")
      ->check(count)
      ->capture_default_str();
  app.add_option("--ranks", ranks.size, "How many processes make up this worker")->check(count)->capture_default_str();
  app.add_option("--rank", ranks.rank, "Which of them this is, from 0")->check(index);
  app.add_option("--local-rank", options.local_rank, "Which of this machine's GPUs it takes")->check(index);
  app.add_option("--rendezvous", ranks.rendezvous, "A folder that the ranks share, and no other worker");
  app.add_option("--rank-host", ranks.host, "This machine's address for the other ranks. Default: loopback");
  app.add_option("--rank-timeout", rank_timeout, "Seconds of silence after which a rank counts as lost")
      ->check(CLI::Range(1.0, 1e7))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : baton::kExitBadInput;
  }
  if (!options.coordinator.starts_with("unix:") && !options.coordinator.starts_with("tls://")) {
    baton::ExitWith(
        baton::BadInput("--coordinator must be unix:PATH or tls://HOST:PORT/FOLDER, not ", options.coordinator));
  }
  options.inference = std::ranges::count(roles, "inference") > 0;
  options.trainer = std::ranges::count(roles, "trainer") > 0;
  ranks.timeout = absl::Seconds(rank_timeout);
  if (const absl::Status usable = baton::CheckRanks(ranks, options); !usable.ok()) baton::ExitWith(usable);
  if (!options.inference) ::prctl(PR_SET_NAME, "baton-trainer");
  options.leave = [] { std::_Exit(baton::kExitPreempted); };
  if (ranks.size > 1) baton::RunAsRank(options, ranks);
  baton::RunAlone(options);
}
