#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/subprocess.h"
#include "base/unique_fd.h"

namespace baton {

// A Python script of tools/bench that works only when told to, so that it and Baton can take turns on the same cores.
// Its first argument is a FIFO. It prints its name on a line when ready; then, for each line that it reads from the
// FIFO, it does one turn and prints a line.
class PeerProcess {
 public:
  // Blocks until the script is ready, which may include installing its libraries. The FIFO is made in `scratch`.
  static absl::StatusOr<PeerProcess> Start(const std::string& script, const std::vector<std::string>& arguments,
                                           const std::filesystem::path& scratch);

  const std::string& name() const { return name_; }
  pid_t pid() const { return process_.pid(); }

  // Neither the request nor the reply has a newline.
  absl::StatusOr<std::string> Ask(const std::string& request);

  // For a script that has one kind of turn, and replies with the seconds that it took.
  absl::StatusOr<double> TakeTurn();

 private:
  PeerProcess(Subprocess process, UniqueFd commands, UniqueFd replies)
      : process_(std::move(process)), commands_(std::move(commands)), replies_(std::move(replies)) {}

  absl::StatusOr<std::string> ReadLine();

  Subprocess process_;
  UniqueFd commands_;
  UniqueFd replies_;
  std::string name_;
};

}  // namespace baton
