// One run, driven through the `baton` command as a user would.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/subprocess.h"
#include "rollout/record/run_folder.h"

namespace baton {

using Settings = std::vector<std::string>;  // As given to --set.
using StepMetrics = std::map<std::string, double>;

// The launcher's output goes to a log beside the run's folder, and errors quote its end. Not thread-safe.
class DrivenRun {
 public:
  explicit DrivenRun(std::filesystem::path folder) : folder_{std::move(folder)} {}

  // Leaves no process or sandbox.
  ~DrivenRun();

  const RunFolder& folder() const { return folder_; }

  // These two return while the launcher runs.
  absl::Status Start(const std::filesystem::path& job, const Settings& settings = {});
  absl::Status Resume(const Settings& settings = {});

  // An error if the launcher ends first, or after some minutes.
  absl::Status WaitUntil(absl::FunctionRef<bool()> condition, absl::Duration poll = absl::Milliseconds(20));
  absl::Status WaitFor(absl::Duration time);
  absl::Status WaitForMoreSteps(int steps);

  // Sends the launcher SIGTERM.
  void GiveNotice();

  // Waits for the launcher, which must end with `exit_code`.
  absl::Status AwaitExit(int exit_code);

  // GiveNotice, then AwaitExit.
  absl::Status Preempt();

  // `baton stop`, which frees the sandboxes.
  absl::Status Stop();

  // As `baton status` gives it.
  absl::StatusOr<pid_t> ProcessOf(const std::string& role) const;

  // The whole lines of metrics.jsonl.
  absl::StatusOr<std::vector<StepMetrics>> Steps() const;

 private:
  absl::Status Launch(std::vector<std::string> arguments, const Settings& settings);
  absl::StatusOr<std::string> Command(const std::string& name) const;
  absl::Status Failure(std::string_view what) const;
  int64_t CountSteps() const;
  std::filesystem::path log() const { return folder_.root.string() + ".log"; }

  RunFolder folder_;
  std::optional<Subprocess> launcher_;
};

// Of one metric. A step that lacks it adds nothing.
double Sum(const std::vector<StepMetrics>& steps, const std::string& name);

}  // namespace baton
