#include "sandbox/guest/harness/harness.h"

#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "sandbox/guest/files.h"
#include "sandbox/guest/shell.h"

namespace baton::guest {

Harness::Harness(NodeLink& node, Children& children, int bash)
    : node_(node),
      children_(children),
      bash_(bash),
      pipe_([this](std::string_view bytes) { output_.Append(bytes); }),
      exit_code_(kCannotRunExitCode) {}

void Harness::Start(const RunScript& request) {
  endpoint_.Close();
  pid_ = 0;
  exit_code_ = kCannotRunExitCode;
  if (!endpoint_.Listen()) {
    return output_.Append(DescribeErrno("baton: a harness needs loopback, which this sandbox lacks") + '\n');
  }
  Launch launch{.program = bash_,
                .argv = {"bash", "--norc", "-c", request.script},
                .environment = request.environment,
                .fds = {{pipe_.writer(), STDOUT_FILENO}, {pipe_.writer(), STDERR_FILENO}}};
  launch.environment.push_back("BATON_ENDPOINT=http://127.0.0.1:" + std::to_string(endpoint_.port()));
  earlier_ = LivingProcesses(0);
  pid_ = children_.Start(launch).value_or(0);
  if (pid_ == 0) output_.Append(DescribeErrno("baton: cannot run bash") + '\n');
}

void Harness::Reap() {
  const std::optional<ChildEvent> event = children_.Reap(pid_);
  if (!event || event->kind != ChildEvent::Kind::kExited) return;
  exit_code_ = event->exit_code;
  pid_ = 0;
}

void Harness::AwaitRequestOrEnd(Instant deadline, Outcome& outcome) {
  while (true) {
    if (children_.TakeSignal()) Reap();
    pipe_.Drain();
    if (!children_.IsRunning(pid_)) {
      outcome.exit_code = exit_code_;
      return;
    }
    if (node_.Now() >= deadline) {
      children_.KillCommand(earlier_);
      Reap();
      pipe_.Drain();
      outcome.exit_code = kKilledExitCode;
      outcome.timed_out = true;
      return;
    }
    if (std::optional<HttpRequest> request = endpoint_.Serve()) {
      outcome.has_request = true;
      outcome.method = std::move(request->method);
      outcome.target = std::move(request->target);
      outcome.body = std::move(request->body);
      return;
    }
    std::vector<pollfd> watched = {{.fd = children_.signals(), .events = POLLIN},
                                   {.fd = pipe_.reader(), .events = POLLIN}};
    endpoint_.AddWatches(watched);
    node_.Wait(watched, deadline);
  }
}

Outcome Harness::Run(const RunScript& request) {
  output_ = BoundedOutput(request.max_output_bytes);
  if (request.harness == RunScript::Harness::kStart) {
    Start(request);
  } else {
    endpoint_.Respond(request.status, request.content_type, request.body);
  }
  Outcome outcome;
  AwaitRequestOrEnd(children_.After(request.timeout_millis), outcome);
  outcome.response_lost = endpoint_.ResponseWasLost();
  if (!outcome.has_request) endpoint_.Close();
  outcome.output = output_.Text();
  outcome.omitted_bytes = static_cast<int64_t>(output_.omitted_bytes());
  return outcome;
}

}  // namespace baton::guest
