// The `baton` command. It runs the commands that work on a run, and hands the others to the programs beside it.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <string_view>

#include "base/exceptions.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/version.h"
#include "tools/cli/backup_commands.h"
#include "tools/cli/record_commands.h"
#include "tools/cli/replay_command.h"
#include "tools/cli/run_commands.h"
#include "tools/cli/viewer_commands.h"
#include "tools/cluster/role.h"
#include "tools/init/init_command.h"
#include "tools/prepare/prepare.h"

namespace baton {
namespace {

struct HandedOn {
  const char* command;
  const char* program;
  const char* description;
};

// Keeping these apart spares every other command the time it takes to load LibTorch and the like.
constexpr HandedOn kHandedOn[] = {
    {"audit", "baton-audit", "Find reward hacking in a run, in logs, or in tasks before training"},
    {"model", "baton-model", "Inspect a model, score tokens or generate"},
    {"serve", "baton-serve", "Serve a model through OpenAI's API"},
    {"sandbox", "baton-sandbox", "Run one command in a new sandbox, or serve sandboxes"},
    {"image", "baton-image", "Import, build and list sandbox images"},
    {"doctor", "baton-sandbox", "Say what this machine can and cannot do, and the remedy"},
    {"bench", "baton-bench", "Time Baton beside a peer"},
};

struct Arguments {
  std::string job_file;
  std::string init_folder;
  std::string run;
  std::string rollout;
  std::string roles = "inference";
  std::string url;
  std::string role;
  std::optional<int> rank;
  std::optional<int64_t> step;
  bool only_workers = false;
  StartOptions start;
  PrepareOptions prepare;
  ExportOptions export_options;
  RestoreOptions restore;
  UiOptions ui;
};

void AddPrepareOptions(CLI::App& command, PrepareOptions& options) {
  command.add_option("--out", options.out, "For the list of broken tasks (default: JOB.broken.jsonl)")
      ->type_name("FILE");
  command.add_option("--jobs", options.jobs, "Builds or checks at once (default: one for each core)")
      ->check(CLI::Range(1, 1024));
  command.add_flag("--estimate", options.only_estimate, "Build a few images, and estimate the disk that all will need");
  command.add_flag("--no-check", options.skip_checks, "Do not run the oracle and noop");
  command.add_flag("--again", options.again, "Also build and check what is done already");
}

void AddLauncherOptions(CLI::App& command, StartOptions& options) {
  const auto choose = [&options](const std::string& kind) { options.overrides.push_back("launcher.kind=" + kind); };
  command.add_option_function<std::string>("--launcher", choose, "Where the job runs, as --set launcher.kind")
      ->check(CLI::IsMember({"local", "slurm", "kubernetes", "manual"}));
  command.add_flag("--dry-run", options.dry_run, "Print what would be submitted to the cluster, and change nothing");
  command.add_flag("--detach", options.detach, "Return once the job has been submitted");
}

void AddRestoreOptions(CLI::App& command, RestoreOptions& options) {
  command.add_option("LOCATION", options.location, "The job's backup.location")->required();
  command.add_option("--out", options.out, "A new folder for the run")->type_name("RUN")->required();
  command.add_option("--name", options.name, "Of the backup, where there are several");
}

void AddUiOptions(CLI::App& command, UiOptions& options) {
  command.add_option("--port", options.port, "0 is any (default: the first free one from 8600)")
      ->check(CLI::Range(0, 65535));
  command.add_option("--host", options.host, "Any other than loopback needs TLS")->capture_default_str();
  command.add_option("--tls-cert", options.tls_cert, "The server's certificate chain, in PEM")->type_name("FILE");
  command.add_option("--tls-key", options.tls_key, "Its private key, in PEM")->type_name("FILE");
}

void AddCommands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](const char* name, const char* description) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_flag("--json", arguments.start.json, "Print one JSON document");
    return command;
  };
  const auto add_for_run = [&](const char* name, const char* description) {
    CLI::App* command = add(name, description);
    command->add_option("RUN", arguments.run, "The run's folder")->required();
    return command;
  };
  add("init", "Write a commented job and task file to start from")
      ->add_option("FOLDER", arguments.init_folder, "Where they go (default: here)");
  CLI::App* run = add("run", "Train");
  CLI::App* eval = add("eval", "Roll out and score, without training");
  CLI::App* prepare = add("prepare", "Fetch and build all that a job needs, and list its broken tasks");
  AddPrepareOptions(*prepare, arguments.prepare);
  CLI::App* resume = add_for_run("resume", "Continue a run");
  CLI::App* branch = add_for_run("branch", "Start a new run from another's checkpoint");
  for (CLI::App* command : {run, eval, prepare})
    command->add_option("JOB", arguments.job_file, "The job file")->required();
  for (CLI::App* command : {run, eval, branch}) {
    command->add_option("--out", arguments.start.out, "A new folder for the run (default: under runs/)")
        ->type_name("RUN");
  }
  for (CLI::App* command : {run, eval, prepare, resume, branch}) {
    command->add_option("--set", arguments.start.overrides, "Override a key of the job file")
        ->type_name("a.b=value")
        ->allow_extra_args(false);
  }
  for (CLI::App* command : {run, eval, resume, branch}) AddLauncherOptions(*command, arguments.start);
  branch->add_option("--step", arguments.step, "Of a kept checkpoint (default: the latest)");
  add_for_run("preempt", "Take a run's devices away, and pause its sandboxes")
      ->add_flag("--workers", arguments.only_workers, "Only the workers: the job waits for new ones");
  add_for_run("stop", "Preempt a run and free its sandboxes; it can still be resumed");
  CLI::App* worker = add_for_run("worker", "Join a running job as a worker");
  worker->add_option("--roles", arguments.roles, "inference, trainer or inference,trainer")->capture_default_str();
  worker->add_option("--url", arguments.url, "Of one more server, for a job with worker.engine");
  CLI::App* role = add_for_run("role", "Be one role of a run on a cluster, as its manager does");
  role->add_option("NAME", arguments.role, "coordinator, sandbox-N, inference-N or trainer")->required();
  role->add_option("--rank", arguments.rank, "Of a role that has several (default: from the manager)");
  add_for_run("status", "Show a live or dead run");
  AddUiOptions(*add_for_run("ui", "Show a run's curves, timeline, rollouts and audit in a browser"), arguments.ui);
  add_for_run("diagnose", "Say why a run is not learning, or is slow");
  CLI::App* exporter = add_for_run("export", "Print a run's rollouts, unfinished ones too");
  exporter->add_option("--format", arguments.export_options.format, "Either prints one rollout a line")
      ->check(CLI::IsMember({"jsonl", "atif"}))
      ->capture_default_str();
  exporter->add_option("--out", arguments.export_options.out, "Write each rollout to FOLDER/ID.json instead")
      ->type_name("FOLDER");
  add_for_run("backup", "Bring the backup of a run that is not running up to date");
  AddRestoreOptions(*add("restore", "Make a run's folder from its backup"), arguments.restore);
  add_for_run("verify", "Check a run's record against the promises");
  add_for_run("replay", "Run a rollout's commands again in a new sandbox")
      ->add_option("ROLLOUT", arguments.rollout, "Its id, as exported")
      ->required();
}

absl::StatusOr<int> Execute(const std::string& command, const Arguments& arguments) {
  if (command == "init") return InitCommand(arguments.init_folder, arguments.start.json);
  if (command == "run" || command == "eval") return StartCommand(arguments.job_file, command == "run", arguments.start);
  if (command == "prepare")
    return PrepareCommand(arguments.job_file, arguments.start.overrides, arguments.prepare, arguments.start.json);
  if (command == "restore") return RestoreCommand(arguments.restore, arguments.start.json);
  const RunFolder folder{arguments.run};
  std::error_code ignored;
  if (!std::filesystem::is_directory(folder.ledger(), ignored)) {
    return BadInput(
        arguments.run, " is not a run: ",
        std::filesystem::exists(folder.root, ignored)
            ? "it has no ledger folder"
            : "there is no such folder; a job that is starting makes it once its tasks and model are ready");
  }
  const bool json = arguments.start.json;
  if (command == "resume") return ResumeCommand(folder, arguments.start);
  if (command == "branch") return BranchCommand(folder, arguments.step, arguments.start);
  if (command == "preempt") return PreemptCommand(folder, arguments.only_workers, json);
  if (command == "stop") return StopCommand(folder, json);
  if (command == "worker") return WorkerCommand(folder, arguments.roles, arguments.url);
  if (command == "role") return RunRole(folder, arguments.role, arguments.rank);
  if (command == "status") return StatusCommand(folder, json);
  if (command == "ui") return UiCommand(folder, arguments.ui, json);
  if (command == "diagnose") return DiagnoseCommand(folder, json);
  if (command == "export") return ExportCommand(folder, arguments.export_options, json);
  if (command == "backup") return BackupCommand(folder, json);
  if (command == "verify") return VerifyCommand(folder, json);
  return ReplayCommand(folder, arguments.rollout, json);
}

absl::StatusOr<int> Main(int argc, char** argv) {
  CLI::App app("Baton trains tool-using language models by reinforcement learning.", "baton");
  app.set_version_flag("--version", absl::StrCat("baton ", kVersion));
  app.require_subcommand(0, 1);
  Arguments arguments;
  AddCommands(app, arguments);
  for (const HandedOn& other : kHandedOn) {
    app.add_subcommand(other.command, other.description);
    if (argc < 2 || std::string_view(argv[1]) != other.command) continue;
    const std::string_view verb = argc > 2 && std::string_view(argv[1]) == "sandbox" ? argv[2] : "";
    const bool serves_sandboxes = verb == "serve" || verb == "gateway" || verb == "drain" || verb == "nodes";
    std::string program = SiblingProgram(serves_sandboxes ? "baton-service" : other.program);
    argv[0] = program.data();
    ::execv(argv[0], argv);
    return ErrnoError("cannot run " + program);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  if (!app.get_subcommands().empty()) return Execute(app.get_subcommands().front()->get_name(), arguments);
  std::fputs(app.help().c_str(), stderr);
  return kExitBadInput;
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  const absl::StatusOr<int> exit_code = baton::CatchExceptions("the command", [&] { return baton::Main(argc, argv); });
  return exit_code.ok() ? *exit_code : baton::ReportAndExitCode(exit_code.status());
}
