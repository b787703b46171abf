#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "rollout/record/run_folder.h"

namespace baton {

// Bounds how often a job's processes are replaced while the job gets nowhere. A long job may lose any number.
class RestartBudget {
 public:
  RestartBudget(const RunFolder& folder, int limit) : folder_(folder), limit_(limit) {}

  // Announces the restart, or else returns the error that ends the job. `death` says who died, and how.
  absl::Status Spend(std::string_view death);

 private:
  const RunFolder& folder_;
  int limit_;
  int spent_ = 0;
  std::string last_position_;
};

}  // namespace baton
