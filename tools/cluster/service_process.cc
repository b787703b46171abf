#include "tools/cluster/service_process.h"

#include <sys/mman.h>

#include <csignal>

#include "base/json.h"
#include "base/layout.h"
#include "base/status.h"
#include "tools/launcher/log_file.h"

namespace baton {

absl::Status ServiceProcess::EnsureRunning(RestartBudget& budget) {
  while (true) {
    if (process_) {
      const std::optional<int> exit_code = process_->Wait(absl::ZeroDuration());
      if (!exit_code) return absl::OkStatus();
      process_.reset();
      const std::string death = absl::StrCat("the ", name_, " ended with status ", *exit_code, ": ", LastWords(log_));
      RETURN_IF_ERROR(budget.Spend(death));
    }
    std::vector<std::string> argv = {SiblingProgram("baton-service"), "sandbox"};
    argv.insert(argv.end(), arguments_.begin(), arguments_.end());
    argv.insert(argv.end(), {"--json", "--port", absl::StrCat(port_)});
    ASSIGN_OR_RETURN(const UniqueFd log, NewLog(log_));
    const UniqueFd output(::memfd_create("addresses", MFD_CLOEXEC));
    if (!output.valid()) return ErrnoError("cannot start the " + name_);
    ASSIGN_OR_RETURN(Subprocess started,
                     Subprocess::Spawn({.argv = std::move(argv), .stdout_fd = output.get(), .stderr_fd = log.get()}));
    process_.emplace(std::move(started));
    while (!process_->Wait(absl::Milliseconds(20))) {
      ASSIGN_OR_RETURN(const std::string line, ReadFile(absl::StrCat("/proc/self/fd/", output.get())));
      if (!line.ends_with('\n')) continue;
      ASSIGN_OR_RETURN(const Json addresses, ParseJson(line));
      port_ = addresses.at("port");
      break;
    }
  }
}

void ServiceProcess::Stop(absl::Duration allowance) {
  if (!process_) return;
  process_->Signal(SIGTERM);
  process_->Wait(allowance);
  process_.reset();
}

}  // namespace baton
