// A `baton sandbox serve` or `gateway` of a benchmark's own, on loopback.
#pragma once

#include <fcntl.h>

#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "base/unique_fd.h"

namespace baton {

class BenchService {
 public:
  BenchService() = default;
  BenchService(const BenchService&) = delete;
  BenchService& operator=(const BenchService&) = delete;

  ~BenchService() {
    if (process_) process_->Signal(SIGTERM);
    if (process_) process_->Wait();
  }

  absl::Status StartNode() { return Start({"serve", "--state", folder_.path() / "state"}); }

  // `arguments` follow `baton sandbox`.
  absl::Status Start(std::vector<std::string> arguments) {
    const fs::path announcement = folder_.path() / "addresses.json";
    const UniqueFd output(::open(announcement.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    arguments.insert(arguments.begin(), {SiblingProgram("baton-service"), "sandbox"});
    arguments.insert(arguments.end(), {"--port", "0", "--json"});
    ::unsetenv("BATON_API_KEY");  // It would ask for that key.
    ASSIGN_OR_RETURN(Subprocess process, Subprocess::Spawn({.argv = std::move(arguments), .stdout_fd = output.get()}));
    process_.emplace(std::move(process));
    while (!(addresses_ = ReadJsonFile(announcement)).ok()) {
      if (process_->Wait(absl::Milliseconds(10))) return absl::InternalError("the sandbox service did not start");
    }
    return absl::OkStatus();
  }

  pid_t pid() const { return process_->pid(); }
  std::string url() const { return addresses_->at("url"); }
  std::string grpc() const { return addresses_->at("grpc"); }

 private:
  const ScratchFolder folder_;
  std::optional<Subprocess> process_;
  absl::StatusOr<Json> addresses_;
};

}  // namespace baton
