// baton-worker: the process that holds a device. `baton run` starts it.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/status.h"
#include "inference/threads.h"
#include "tools/worker/worker.h"

int main(int argc, char** argv) {
  baton::LimitSpinWaiting();

  baton::WorkerOptions options;
  std::vector<std::string> roles = {"inference", "trainer"};
  CLI::App app("Samples and trains for a job's coordinator.", "baton-worker");
  app.add_option("--coordinator", options.coordinator, "The coordinator's address, as unix:PATH")->required();
  app.add_option("--roles", roles, "Either or both, with a comma between")
      ->delimiter(',')
      ->check(CLI::IsMember({"inference", "trainer"}))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : baton::kExitBadInput;
  }
  if (!options.coordinator.starts_with("unix:")) {
    return baton::ReportAndExitCode(baton::BadInput("--coordinator must be unix:PATH, not ", options.coordinator));
  }
  options.inference = std::ranges::count(roles, "inference") > 0;
  options.trainer = std::ranges::count(roles, "trainer") > 0;

  baton::Worker worker(options);
  const int exit_code = baton::ReportAndExitCode(worker.Run());
  // A worker owns nothing that needs saving, and its destructor could wait for as long as a lease lasts.
  std::fflush(nullptr);
  std::_Exit(exit_code);
}
