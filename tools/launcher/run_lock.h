// Which launcher has a run, and which processes it has started.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/host_name.h"
#include "base/json.h"
#include "base/unique_fd.h"
#include "rollout/record/run_folder.h"

namespace baton {

struct JobProcess {
  std::string role;
  std::string host;
  pid_t pid = 0;

  bool operator==(const JobProcess&) const = default;
};

Json ToJson(const JobProcess& process);

// The kernel lets go of it when its holder dies, however that happens, so it also tells a live run from a dead one.
class RunLock {
 public:
  // InvalidArgument if another launcher has the run.
  static absl::StatusOr<RunLock> Acquire(const RunFolder& folder);

  static bool IsHeld(const RunFolder& folder);

  // What the holder last published, itself first. Empty if there is no holder.
  static std::vector<JobProcess> Processes(const RunFolder& folder);

  absl::Status Publish(const std::vector<JobProcess>& processes) const;

 private:
  RunLock(RunFolder folder, UniqueFd fd) : folder_(std::move(folder)), fd_(std::move(fd)) {}

  RunFolder folder_;
  UniqueFd fd_;
};

}  // namespace baton
