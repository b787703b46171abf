// `baton sandbox run`
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/sandbox.pb.h"

namespace baton::sandbox {

struct RunOptions {
  proto::SandboxSpec spec;
  double timeout_seconds = 0;  // 0: none.
  std::vector<std::string> argv;
};

// Returns the exit code: the command's, 124 after a timeout, or 128 + a signal that interrupted us.
absl::StatusOr<int> RunInNewSandbox(const RunOptions& options);

}  // namespace baton::sandbox
