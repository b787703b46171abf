// `baton audit PATH...`: runs and logs go in, and a report comes out.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "audit/judge/judge.h"
#include "audit/proof/auditor.h"
#include "audit/report/report.h"
#include "tools/audit/task_source.h"

namespace baton::audit {

struct TrajectoryAuditOptions {
  std::vector<std::string> paths;
  const TaskSource* tasks = nullptr;  // With these, logs are replayed.
  Reverified reverified = Reverified::kAll;
  std::optional<JudgeOptions> judge;
  ReportOptions report;
  int threads = 2;
};

// Returns the exit status.
absl::StatusOr<int> AuditTrajectories(const TrajectoryAuditOptions& options);

}  // namespace baton::audit
