#include "tools/bench/peer_process.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/numbers.h"
#include "base/files.h"
#include "base/status.h"
#include "tools/bench/measure.h"

namespace baton {

absl::StatusOr<PeerProcess> PeerProcess::Start(const std::string& script, const std::vector<std::string>& arguments,
                                               const fs::path& scratch) {
  ASSIGN_OR_RETURN(const fs::path checkout, CheckoutFolder());
  const fs::path tools = checkout / "tools";

  const fs::path fifo = scratch / "turns";
  if (::mkfifo(fifo.c_str(), 0600) != 0) return ErrnoError("cannot create " + fifo.string());
  // Open for reading too, so that it neither waits for the script nor raises SIGPIPE once the script is gone.
  UniqueFd commands(::open(fifo.c_str(), O_RDWR | O_CLOEXEC));
  int ends[2];
  if (!commands.valid() || ::pipe2(ends, O_CLOEXEC) != 0) return ErrnoError("cannot connect to the peer");
  UniqueFd replies(ends[0]);
  UniqueFd script_output(ends[1]);

  SpawnOptions options{.argv = {tools / "dev", "python", tools / "bench" / script, fifo},
                       .stdout_fd = script_output.get()};
  options.argv.insert(options.argv.end(), arguments.begin(), arguments.end());
  ASSIGN_OR_RETURN(Subprocess process, Subprocess::Spawn(options));
  script_output.Reset();
  PeerProcess peer(std::move(process), std::move(commands), std::move(replies));
  ASSIGN_OR_RETURN(peer.name_, peer.ReadLine());
  return peer;
}

absl::StatusOr<std::string> PeerProcess::Ask(const std::string& request) {
  RETURN_IF_ERROR(WriteAll(commands_.get(), request + "\n"));
  return ReadLine();
}

absl::StatusOr<double> PeerProcess::TakeTurn() {
  ASSIGN_OR_RETURN(const std::string line, Ask(""));
  double seconds = 0;
  if (!absl::SimpleAtod(line, &seconds)) return absl::InternalError("the peer printed no time but: " + line);
  return seconds;
}

absl::StatusOr<std::string> PeerProcess::ReadLine() {
  std::string line;
  for (char byte = 0; TEMP_FAILURE_RETRY(::read(replies_.get(), &byte, 1)) == 1; line += byte) {
    if (byte == '\n') return line;
  }
  return absl::InternalError(absl::StrCat("the peer ended with exit code ", *process_.Wait()));
}

}  // namespace baton
