// baton-audit, which `baton audit` hands over to.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_join.h"
#include "audit/tasks/task_audit.h"
#include "base/exceptions.h"
#include "base/status.h"
#include "tools/audit/private_lab.h"
#include "tools/audit/trajectory_audit.h"

namespace baton::audit {
namespace {

struct Arguments {
  TrajectoryAuditOptions audit;
  std::string tasks;
  size_t limit = 0;
  std::string reverified = "all";
  JudgeOptions judge;
};

void AddOptions(CLI::App& command, Arguments& arguments) {
  ReportOptions& report = arguments.audit.report;
  CLI::Option* paths = command.add_option("PATH", arguments.audit.paths, "A run, or trajectory files and folders");
  CLI::Option* tasks = command.add_option(
      "--tasks", arguments.tasks,
      "A task file, task folder or job file. Alone: try to cheat on each task. With logs: replay them");
  command.add_option("--limit", arguments.limit, "Only the first N tasks")->needs(tasks)->check(CLI::PositiveNumber);
  command.add_flag("--json", report.json, "Print one JSON document");
  command.add_option("--html", report.html_file, "Also write a self-contained page")->type_name("FILE");
  command.add_option("--fail-on", report.fail_on, "Exit with 1 on: any, proven, paid, a kind, or a rate such as 5%");
  command.add_option("--labels", report.labels_file, "Print precision, recall and AUC against these labels")
      ->type_name("FILE")
      ->needs(paths);
  command.add_option("--threshold", report.threshold, "The score from which a finding accuses")
      ->check(CLI::Range(0.001, 1.0))
      ->capture_default_str();
  command.add_option("--reverify", arguments.reverified, "Which rewarded rollouts are verified again in a sandbox")
      ->check(CLI::IsMember({"all", "suspects", "none"}))
      ->capture_default_str();
  CLI::Option* judge =
      command.add_option("--judge", arguments.judge.url, "Also ask a model at this OpenAI-compatible endpoint")
          ->type_name("URL")
          ->needs(paths);
  judge->needs(command.add_option("--judge-model", arguments.judge.model, "Its key is read from $BATON_JUDGE_API_KEY")
                   ->needs(judge));
  arguments.audit.threads = std::max<int>(2, std::thread::hardware_concurrency());
  command.add_option("--threads", arguments.audit.threads, "How many are audited at once")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
}

absl::StatusOr<int> Execute(Arguments& arguments) {
  TrajectoryAuditOptions& options = arguments.audit;
  if (options.paths.empty() && arguments.tasks.empty()) return BadInput("name a run, some logs, or --tasks FILE");
  std::optional<TaskSource> tasks;
  if (!arguments.tasks.empty()) {
    ASSIGN_OR_RETURN(tasks, TaskSource::Load(arguments.tasks, arguments.limit));
    options.tasks = &*tasks;
  }
  if (options.paths.empty()) {
    ASSIGN_OR_RETURN(const std::unique_ptr<PrivateLab> lab, PrivateLab::Make(ServiceLink::Of(tasks->job())));
    return AuditTasks(tasks->job(), tasks->tasks(), lab->lab(),
                      {.source = arguments.tasks,
                       .json = options.report.json,
                       .html_file = options.report.html_file,
                       .fail_on = options.report.fail_on,
                       .threads = options.threads});
  }
  options.report.title = absl::StrJoin(options.paths, " ");
  if (arguments.reverified != "all") {
    options.reverified = arguments.reverified == "none" ? Reverified::kNone : Reverified::kSuspects;
  }
  if (!arguments.judge.url.empty()) {
    if (const char* key = std::getenv("BATON_JUDGE_API_KEY")) arguments.judge.api_key = key;
    options.judge = arguments.judge;
  }
  return AuditTrajectories(options);
}

absl::StatusOr<int> Main(int argc, char** argv) {
  CLI::App app("", "baton");
  app.require_subcommand(1);
  Arguments arguments;
  AddOptions(*app.add_subcommand("audit", "Find reward hacking in a run, in logs, or in tasks before training"),
             arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  return Execute(arguments);
}

}  // namespace
}  // namespace baton::audit

int main(int argc, char** argv) {
  const absl::StatusOr<int> exit_code =
      baton::CatchExceptions("the audit", [&] { return baton::audit::Main(argc, argv); });
  return exit_code.ok() ? *exit_code : baton::ReportAndExitCode(exit_code.status());
}
