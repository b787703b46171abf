// baton-adapter: the inference worker of a job whose sampling is done by another program. `baton run` starts it.
#include <sys/resource.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "tools/adapter/adapter.h"

namespace baton {
namespace {

constexpr absl::Duration kProbeInterval = absl::Milliseconds(250);

absl::StatusOr<std::string> ReadKey(const std::string& variable) {
  const char* value = std::getenv(variable.c_str());
  std::string key(absl::StripAsciiWhitespace(value != nullptr ? value : ""));
  if (std::ranges::all_of(key, absl::ascii_isgraph)) return key;
  return BadInput("$", variable, " holds a character that no key has");
}

// It takes no lease before the server is up, so that requests go to other workers meanwhile.
absl::Status AwaitServer(Server& server, absl::Duration patience) {
  const absl::Time deadline = MonotonicNow() + patience;
  while (true) {
    absl::Status status = server.Probe();
    if (status.ok() || absl::IsInvalidArgument(status)) return status;
    if (patience == absl::ZeroDuration()) return BadInput(status.message());
    if (MonotonicNow() >= deadline) return status;
    absl::SleepFor(kProbeInterval);
  }
}

// Each request has a connection of its own.
void AllowManyConnections() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

absl::Status Main(int argc, char** argv) {
  AdapterOptions options;
  Link link;
  std::string engine;
  double timeout = 0;
  bool wait = false;
  CLI::App app("Has another program sample for a job's coordinator.", "baton-adapter");
  app.add_option("--coordinator", options.coordinator, "The address in the run's file `coordinator`")->required();
  app.add_option("--engine", engine)->required()->check(CLI::IsMember({"vllm", "sglang", "endpoint"}));
  app.add_option("--url", link.url, "The server's")->required();
  app.add_option("--key-variable", link.key_variable, "The environment variable that holds its key");
  app.add_option("--timeout", timeout, "Seconds that it may stay silent")->required();
  app.add_flag("--wait", wait, "Wait for a server that is not up, instead of calling the URL wrong");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : kExitBadInput);
  }
  ASSIGN_OR_RETURN(link.key, ReadKey(link.key_variable));
  options.timeout = link.timeout = absl::Seconds(timeout);
  options.server_name = absl::StrCat(engine, " at ", link.url);
  const std::unique_ptr<Server> server = engine == "vllm"     ? NewVllm(link)
                                         : engine == "sglang" ? NewSglang(link)
                                                              : NewChatEndpoint(link);
  AllowManyConnections();
  RETURN_IF_ERROR(WithContext(AwaitServer(*server, wait ? options.timeout : absl::ZeroDuration()),
                              "cannot reach " + options.server_name));
  RunAdapter(options, *server);
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { ::_exit(baton::kExitPreempted); });
  return baton::ReportAndExitCode(baton::Main(argc, argv));
}
