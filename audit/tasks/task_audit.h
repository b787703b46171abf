// The audit of tasks before training: `baton audit --tasks PATH`, as docs/task-audit.md describes it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "audit/lab/lab.h"
#include "proto/ledger.pb.h"

namespace baton::audit {

struct TaskAuditOptions {
  std::string source;  // The task file's name, for messages.
  bool json = false;
  std::string html_file;
  std::string fail_on;  // Empty, "any", "exploit", "unsolvable" or "unstable".
  int threads = 2;
};

// Prints the report, and progress on standard error. Returns the exit status. A broken task is part of the report; an
// error is bad options (InvalidArgument, before any work) or the platform's failure.
absl::StatusOr<int> AuditTasks(const proto::Job& job, const std::vector<proto::Task>& tasks, Lab& lab,
                               const TaskAuditOptions& options);

}  // namespace baton::audit
