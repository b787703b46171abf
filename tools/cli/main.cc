// The `baton` command. It runs the commands that work on a run, and hands the others to the programs beside it.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <string_view>

#include "base/exceptions.h"
#include "base/layout.h"
#include "base/status.h"
#include "tools/cli/run_commands.h"

namespace baton {
namespace {

struct HandedOn {
  const char* command;
  const char* program;
  const char* description;
};

// Keeping these apart spares every other command the time it takes to load LibTorch.
constexpr HandedOn kHandedOn[] = {
    {"model", "baton-model", "Inspect a model, score tokens or generate"},
    {"sandbox", "baton-sandbox", "Run one command in a new sandbox"},
    {"doctor", "baton-sandbox", "Say what this machine can and cannot do, and the remedy"},
    {"bench", "baton-bench", "Time Baton beside a peer"},
};

absl::StatusOr<int> Main(int argc, char** argv) {
  CLI::App app("Baton trains tool-using language models by reinforcement learning.", "baton");
  app.require_subcommand(0, 1);
  bool json = false;
  StartOptions start;
  std::string run;
  const auto add_command = [&](const char* name, const char* description) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_flag("--json", json, "Print one JSON document");
    return command;
  };
  for (CLI::App* command : {add_command("run", "Train"), add_command("eval", "Roll out and score, without training")}) {
    command->add_option("JOB", start.job_file, "The job file")->required();
    command->add_option("--out", start.out, "A new folder for the run (default: runs/JOB)")->type_name("RUN");
    command->add_option("--set", start.overrides, "Override a key of the job file")
        ->type_name("a.b=value")
        ->allow_extra_args(false);
  }
  for (CLI::App* command : {add_command("resume", "Continue a run"), add_command("status", "Show a live or dead run"),
                            add_command("export", "Print a run's rollouts, unfinished ones too")}) {
    command->add_option("RUN", run, "The run's folder")->required();
  }
  app.get_subcommand("export")->add_option("--format", "One rollout a line")->check(CLI::IsMember({"jsonl"}));

  for (const HandedOn& other : kHandedOn) {
    app.add_subcommand(other.command, other.description);
    if (argc < 2 || std::string_view(argv[1]) != other.command) continue;
    std::string program = SiblingProgram(other.program);
    argv[0] = program.data();
    ::execv(argv[0], argv);
    return ErrnoError("cannot run " + program);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  start.train = app.got_subcommand("run");
  if (start.train || app.got_subcommand("eval")) return StartCommand(start, json);
  if (app.got_subcommand("resume")) return ResumeCommand(run, json);
  if (app.got_subcommand("status")) return StatusCommand(run, json);
  if (app.got_subcommand("export")) return ExportCommand(run, json);
  std::fputs(app.help().c_str(), stderr);
  return kExitBadInput;
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  const absl::StatusOr<int> exit_code = baton::CatchExceptions("the command", [&] { return baton::Main(argc, argv); });
  return exit_code.ok() ? *exit_code : baton::ReportAndExitCode(exit_code.status());
}
