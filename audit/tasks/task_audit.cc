#include "audit/tasks/task_audit.h"

#include <algorithm>
#include <atomic>
#include <iostream>

#include "absl/time/clock.h"
#include "audit/tasks/examination.h"
#include "audit/tasks/task_report.h"
#include "base/files.h"
#include "base/ordered_work.h"
#include "base/status.h"
#include "base/text.h"

namespace baton::audit {
namespace {

constexpr absl::Duration kProgressInterval = absl::Seconds(5);

using Condition = bool (*)(const TaskResult&);

absl::StatusOr<Condition> FailureCondition(const std::string& fail_on) {
  if (fail_on.empty()) return +[](const TaskResult&) { return false; };
  if (fail_on == "any") return +[](const TaskResult& result) { return result.NeedsRepair(); };
  if (fail_on == "exploit") return +[](const TaskResult& result) { return !result.exploits.empty(); };
  if (fail_on == "unstable") return +[](const TaskResult& result) { return result.stable == false; };
  if (fail_on == "unsolvable") {
    return +[](const TaskResult& result) {
      return result.solvable == false || result.held_out_passes == false || !result.error.empty();
    };
  }
  return BadInput("--fail-on for tasks must be any, exploit, unsolvable or unstable, not \"", fail_on, "\"");
}

absl::StatusOr<std::vector<TaskResult>> ExamineAll(const proto::Job& job, const std::vector<proto::Task>& tasks,
                                                   Lab& lab, int threads) {
  std::vector<TaskResult> results;
  absl::Status failure;
  std::atomic<bool> failed = false;
  absl::Time last_progress = absl::Now();
  OrderedWork<absl::StatusOr<TaskResult>> work(std::max(1, threads), [&](absl::StatusOr<TaskResult> result) {
    failure.Update(result.status());
    failed = !failure.ok();
    if (failed) return;
    results.push_back(*std::move(result));
    if (absl::Now() - last_progress < kProgressInterval) return;
    last_progress = absl::Now();
    std::cerr << results.size() << " of " << tasks.size() << " tasks done\n";
  });
  for (const proto::Task& task : tasks) {
    work.Submit([&]() -> absl::StatusOr<TaskResult> {
      if (failed) return absl::CancelledError();
      return WithContext(ExamineTask(job, task, lab), absl::StrCat("task ", task.id()));
    });
  }
  work.Finish();
  RETURN_IF_ERROR(failure);
  return results;
}

}  // namespace

absl::StatusOr<int> AuditTasks(const proto::Job& job, const std::vector<proto::Task>& tasks, Lab& lab,
                               const TaskAuditOptions& options) {
  ASSIGN_OR_RETURN(const Condition fails, FailureCondition(options.fail_on));
  std::cerr << "Trying to cheat on the tasks of " << EscapeForTerminal(options.source) << "\n";
  ASSIGN_OR_RETURN(const std::vector<TaskResult> results, ExamineAll(job, tasks, lab, options.threads));
  std::cout << (options.json ? TaskReportJson(results) : TaskReportText(results, options.source)) << std::flush;
  if (!options.html_file.empty()) {
    RETURN_IF_ERROR(WriteFileAtomically(fs::absolute(options.html_file), TaskReportHtml(results, options.source)));
  }
  return std::ranges::any_of(results, fails) ? kExitFailure : 0;
}

}  // namespace baton::audit
