// baton-sandbox: the sandbox node, `baton sandbox run` and `baton doctor`.
#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

#include "base/status.h"
#include "sandbox/server.h"
#include "sandbox/vm/host.h"
#include "tools/sandbox/doctor.h"
#include "tools/sandbox/installation.h"
#include "tools/sandbox/run.h"

namespace baton::sandbox {
namespace {

CLI::App* AddNode(CLI::App& app, ServerOptions& options) {
  CLI::App* node = app.add_subcommand("node", "Serve a run's sandboxes; the launcher starts this");
  node->add_option("--socket", options.socket, "Unix socket to listen on")->required();
  node->add_option("--state", options.state, "Private folder, which one node uses at a time")->required();
  node->add_option("--blobs", options.platform.blobs, "Blob store for large files")->required();
  options.idle_limit = absl::Seconds(60);
  node->add_option_function<uint32_t>(
      "--idle-seconds", [&](uint32_t seconds) { options.idle_limit = absl::Seconds(seconds); },
      "Exit after this long with no sandbox and no call (default 60)");
  return node;
}

CLI::App* AddRun(CLI::App& app, RunOptions& options) {
  CLI::App* sandbox = app.add_subcommand("sandbox", "Use sandboxes directly")->require_subcommand(1);
  CLI::App* run = sandbox->add_subcommand("run", "Run one command in a new sandbox; its exit status is ours");
  // `baton` hands these to baton-service.
  sandbox->add_subcommand("serve", "Serve sandboxes over gRPC and the E2B API");
  sandbox->add_subcommand("gateway", "Serve the sandboxes of many nodes as one service");
  sandbox->add_subcommand("drain", "Have a node take no new sandboxes");
  sandbox->add_subcommand("nodes", "List a gateway's nodes");
  proto::SandboxLimits& limits = *options.spec.mutable_limits();
  const CLI::AsSizeValue size(/*kb_is_1000=*/false);
  proto::SandboxSpec& spec = options.spec;
  run->add_option("--backend", *spec.mutable_backend(), "container (the default), fncall, microvm or vm");
  run->add_option_function<std::string>(
         "--boot", [&](const std::string& path) { spec.set_disk(std::filesystem::absolute(path)); },
         "With --backend vm: a qcow2 or raw disk to boot, in place of an image")
      ->option_text("FILE");
  run->add_option("--image", *spec.mutable_image(),
                  "A name from `baton image list`, or the absolute path of a root folder; default baton/base");
  using Words = std::vector<std::string>;
  run->add_option_function<Words>(
         "--layer", [&](const Words& names) { spec.mutable_layers()->Add(names.begin(), names.end()); },
         "An image to stack on it; may be repeated")
      ->option_text("IMAGE");
  run->add_option_function<Words>(
         "--allow",
         [&](const Words& rules) { spec.mutable_network()->mutable_allow()->Add(rules.begin(), rules.end()); },
         "Where it may connect to; may be repeated")
      ->option_text("HOST[:PORT]");
  run->add_option_function<int64_t>(
         "--memory", [&](int64_t bytes) { limits.set_memory_bytes(bytes); }, "Default 2G")
      ->transform(size)
      ->option_text("SIZE");
  run->add_option_function<int64_t>(
         "--disk", [&](int64_t bytes) { limits.set_disk_bytes(bytes); }, "Default 1G")
      ->transform(size)
      ->option_text("SIZE");
  run->add_option_function<int32_t>(
      "--pids", [&](int32_t pids) { limits.set_pids(pids); }, "Processes and threads; default 512");
  run->add_option_function<double>("--cpus", [&](double cpus) { limits.set_cpus(cpus); }, "Default: no limit");
  run->add_option("--timeout", options.timeout_seconds, "Seconds; default: none");
  run->footer(
      "The command follows --, and is run as it is, without a shell:\n  baton sandbox run -- bash -c 'echo $HOME'");
  return run;
}

absl::Status PrepareMachines() {
  ASSIGN_OR_RETURN(const Platform platform, Platform::Open(InstalledPlatform()));
  return platform.machines->Prepare(*platform.relay).status();
}

int Main(int argc, char** argv) {
  CLI::App app("Sandboxes for Baton", "baton");
  app.require_subcommand(1);
  ServerOptions server{.platform = InstalledPlatform()};
  RunOptions run;
  bool json = false;
  const CLI::App* node_command = AddNode(app, server);
  const CLI::App* run_command = AddRun(app, run);
  bool with_machines = false;
  CLI::App* doctor = app.add_subcommand("doctor", "Say what this machine can and cannot do");
  doctor->add_flag("--json", json, "Print JSON");
  doctor->add_flag("--vm", with_machines, "Also try virtual machines, which fetches QEMU the first time");
  const CLI::App* machines_command = app.add_subcommand("machines", "Fetch QEMU and try KVM; the launcher starts this");

  // CLI11 would split words such as "[a,b]", so it never sees the command.
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  if (dashes != argv + argc) run.argv.assign(dashes + 1, argv + argc);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ExtrasError& error) {
    return ReportAndExitCode(BadInput(error.what(), run_command->parsed() ? "; a command goes after --" : ""));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }

  if (run_command->parsed()) {
    if (run.argv.empty())
      return ReportAndExitCode(BadInput("no command; usage: baton sandbox run [OPTIONS] -- COMMAND..."));
    const absl::StatusOr<int> exit_code = RunInNewSandbox(run);
    return exit_code.ok() ? *exit_code : ReportAndExitCode(exit_code.status());
  }
  if (!run.argv.empty()) return ReportAndExitCode(BadInput("only `baton sandbox run` takes a command"));
  if (machines_command->parsed()) return ReportAndExitCode(PrepareMachines());
  return node_command->parsed() ? ReportAndExitCode(Serve(server)) : Doctor(json, with_machines);
}

}  // namespace
}  // namespace baton::sandbox

int main(int argc, char** argv) { return baton::sandbox::Main(argc, argv); }
