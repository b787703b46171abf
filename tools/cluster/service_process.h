// A sandbox node or gateway that a role runs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/subprocess.h"
#include "tools/launcher/restart_budget.h"

namespace baton {

// It dies with this process.
class ServiceProcess {
 public:
  // `arguments` follow "baton sandbox", and name no port.
  ServiceProcess(std::string name, std::vector<std::string> arguments, std::filesystem::path log)
      : name_(std::move(name)), arguments_(std::move(arguments)), log_(std::move(log)) {}

  // Starts it, or starts it again on the same port, and returns once it listens.
  absl::Status EnsureRunning(RestartBudget& budget);

  // A node first ends its sandboxes.
  void Stop(absl::Duration allowance);

  int port() const { return port_; }
  pid_t pid() const { return process_ ? process_->pid() : 0; }

 private:
  const std::string name_;
  const std::vector<std::string> arguments_;
  const std::filesystem::path log_;
  int port_ = 0;
  std::optional<Subprocess> process_;
};

}  // namespace baton
