// One rank of a worker, through all of its starts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/subprocess.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "tools/launcher/restart_budget.h"
#include "tools/launcher/run_lock.h"
#include "tools/launcher/worker_plan.h"

namespace baton {

// Beyond the grace period, which a worker keeps to by itself unless it is stuck.
inline constexpr absl::Duration kWorkerExitAllowance = absl::Milliseconds(500);

struct Seat {
  int rank = 0;
  int local_rank = 0;  // Among the worker's ranks on this host.
  int cores_shared_by = 1;
  std::string rank_host;  // Where the other ranks reach it. Empty: on loopback.
};

// Destroying it kills the process. `folder` and `run` must outlive it.
class WorkerProcess {
 public:
  WorkerProcess(const RunFolder& folder, const proto::Run& run, PlannedWorker worker, Seat seat)
      : folder_(folder), run_(run), worker_(std::move(worker)), seat_(std::move(seat)) {}

  // From Start until Kill, even if the process has ended.
  bool started() const { return process_.has_value(); }
  absl::Status Start(const std::string& coordinator);
  void Kill() { process_.reset(); }

  // These three need a started one.
  JobProcess Describe() const;
  void Signal(int signal) { process_->Signal(signal); }
  std::optional<int> ExitCode() { return process_->Wait(absl::ZeroDuration()); }

  // Whether it has exited because the job has no more work for it.
  bool IsDone();

  // For one that has exited otherwise. An error means that the job cannot go on; without one, Start it again.
  absl::Status Bury(RestartBudget& budget);

  // For a job that has finished: gives a program of the user's the time that it needs.
  void AwaitEnd();

 private:
  std::vector<std::string> Command(const std::string& coordinator) const;
  std::string role() const { return worker_.roles == "trainer" ? "trainer" : "worker"; }
  std::filesystem::path log() const { return folder_.worker_log(worker_.first_process + seat_.rank); }

  const RunFolder& folder_;
  const proto::Run& run_;
  const PlannedWorker worker_;
  const Seat seat_;
  bool has_started_before_ = false;
  std::optional<Subprocess> process_;
};

}  // namespace baton
