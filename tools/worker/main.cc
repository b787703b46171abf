// baton-worker: the process that holds a device. `baton run` starts it.
#include <sys/prctl.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/status.h"
#include "inference/threads.h"
#include "tools/worker/notice_signals.h"
#include "tools/worker/worker.h"

int main(int argc, char** argv) {
  baton::LimitSpinWaiting();
  baton::RemoveOpenMpMarker();

  baton::WorkerOptions options;
  std::vector<std::string> roles = {"inference", "trainer"};
  CLI::App app("Samples and trains for a job's coordinator.", "baton-worker");
  app.add_option("--coordinator", options.coordinator, "The coordinator's address, as unix:PATH")->required();
  app.add_option("--roles", roles, "Either or both, with a comma between")
      ->delimiter(',')
      ->check(CLI::IsMember({"inference", "trainer"}))
      ->capture_default_str();
  app.add_option("--cores-shared-by", options.cores_shared_by, "How many workers divide this machine's cores")
      ->check(CLI::Range(1, 1 << 16))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : baton::kExitBadInput;
  }
  options.inference = std::ranges::count(roles, "inference") > 0;
  options.trainer = std::ranges::count(roles, "trainer") > 0;
  if (!options.inference) ::prctl(PR_SET_NAME, "baton-trainer");
  options.leave = [] { std::_Exit(baton::kExitPreempted); };

  baton::Worker worker(options);
  baton::OnFirstSignal([&worker] { worker.Preempt(); });
  const absl::Status status = worker.Run();
  const int exit_code =
      !status.ok() && baton::SignalHasCome() ? baton::kExitPreempted : baton::ReportAndExitCode(status);
  // Nothing is left to save, and the worker's destructor could wait for as long as a lease lasts.
  std::fflush(nullptr);
  std::_Exit(exit_code);
}
