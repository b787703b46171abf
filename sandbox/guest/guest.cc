#include "sandbox/guest/guest.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <functional>
#include <utility>

#include "sandbox/guest/bounded_output.h"
#include "sandbox/guest/children.h"
#include "sandbox/guest/files.h"
#include "sandbox/guest/harness/harness.h"
#include "sandbox/guest/node_link.h"
#include "sandbox/guest/process_table.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/session/router.h"
#include "sandbox/guest/shell.h"
#include "sandbox/guest/watch/descriptor_paths.h"
#include "sandbox/guest/watch/witness.h"

namespace baton::guest {
namespace {

constexpr int kNotFoundExitCode = 127;

void ReadFilesInto(Outcome& outcome, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (std::optional<std::string> content = ReadSmallFile(path)) {
      outcome.file_paths.push_back(path);
      outcome.file_contents.push_back(*std::move(content));
    }
  }
}

class Guest {
 public:
  Guest(NodeLink& node, UniqueFd oom_score, const Configure& setup)
      : node_(node),
        environment_(setup.environment),
        reported_{setup.folder, setup.variables},
        children_(node, std::move(oom_score)),
        shell_(children_, bash_.get(), environment_, reported_),
        router_(node, children_, environment_, [this] { PrepareForSession(); }) {
    node.set_visitor(std::bind_front(&session::Router::Answer, &router_));
    if (setup.has_watch) watched_patterns_ = setup.watched_patterns;
    if (!setup.has_watch) ServeDescriptorPaths();
  }

  // Returns at a malformed request.
  void Serve() {
    while (Handle(node_.Receive(alone_, children_.signals(), [this] { return Tidy(); }))) {
    }
  }

 private:
  // Between requests, so that orphans and ended sessions do not use up the sandbox's pids.
  bool Tidy() {
    if (children_.TakeSignal()) harness_ ? harness_->Reap() : static_cast<void>(children_.Reap(0));
    router_.Refresh();
    if (!children_.has_sessions() && std::exchange(had_sessions_, false))
      alone_ = LivingProcesses(shell_.pid()).empty();
    return alone_;
  }

  // No sooner than needed, so that writing the sandbox's first files does not pass through the trap.
  void StartWitness() {
    if (witness_ == nullptr && watched_patterns_) witness_ = Witness::Start(*watched_patterns_);
    if (witness_ != nullptr && wrote_link_) witness_->ExpectNewLinks();
  }

  void PrepareForSession() {
    StartWitness();
    has_run_ = had_sessions_ = true;
    alone_ = false;
  }

  bool Handle(wire::Frame frame) {
    if (const auto change = frame.As<ChangeFile>()) {
      EnterCall(change->call);
      if (change->part < next_part_) return true;
      next_part_ = change->part + 1;
      wrote_link_ |= change->kind == ChangeFile::Kind::kSymlink;
      files_.Apply(*change);
    } else if (const auto guard = frame.As<GuardFolders>()) {
      if (guard->call != call_) BeginGuardedCall(*guard);
    } else if (const auto script = frame.As<RunScript>()) {
      EnterCall(script->call);
      handed_ = std::move(frame.fds);
      if (!outcome_) outcome_ = wire::Encode(Answer(*script));
      handed_.clear();
      node_.Send(Outcome::kType, *outcome_);
    } else if (const auto program = frame.As<RunProgram>()) {
      node_.Send(Run(*program));
    } else if (frame.As<Sync>()) {
      EnterCall(0);
      next_part_ = 0;
      node_.Send(Done{files_.TakeError()});
    } else {
      return false;
    }
    return true;
  }

  void EnterCall(int64_t call) {
    if (call == call_) return;
    // An abandoned call may have left a file half written. A failure of the first files is still to be reported.
    if (call_ != 0) files_ = {};
    call_ = call;
    next_part_ = 0;
    outcome_.reset();
    if (!std::exchange(guarded_, {}).empty()) witness_->SetGuard({});
  }

  void BeginGuardedCall(const GuardFolders& request) {
    EnterCall(request.call);
    if (LivingProcesses(shell_.pid()).empty()) return;
    if (witness_ == nullptr || !witness_->SetGuard({request.folders})) {
      KillAllExcept({});
      return;
    }
    guarded_ = request.folders;
    Resume(PauseAll());  // A process stops only after the system call that was let through before the guard.
  }

  // The outcome's output is set only if the program could not start.
  Outcome RunToEnd(const Launch& launch, std::span<const OutputPipe* const> pipes, int64_t timeout_millis) {
    const Pids earlier = has_run_ ? LivingProcesses(0) : Pids{};
    const std::optional<pid_t> pid = children_.Start(launch);
    if (!pid) {
      return {.exit_code = errno == ENOENT ? kNotFoundExitCode : kCannotRunExitCode,
              .output = DescribeErrno("baton: cannot run " + launch.argv.front()) + '\n'};
    }
    handed_.clear();  // So that its sockets close when it ends.
    const Instant deadline = children_.After(timeout_millis);
    ChildEvent event;
    do {
      event = children_.Await(*pid, pipes, deadline);
    } while (event.kind == ChildEvent::Kind::kStopped);
    if (event.kind == ChildEvent::Kind::kExited) return {.exit_code = event.exit_code};
    children_.KillCommand(earlier);
    for (const OutputPipe* pipe : pipes) pipe->Drain();
    return {.exit_code = kKilledExitCode, .timed_out = true};
  }

  Outcome RunInFreshShell(const RunScript& request) {
    BoundedOutput output(request.max_output_bytes);
    const OutputPipe pipe([&](std::string_view bytes) { output.Append(bytes); });
    Launch launch{.program = bash_.get(),
                  .argv = {"bash", "--norc", "-c", request.script},
                  .environment = request.environment,
                  .fds = {{pipe.writer(), STDOUT_FILENO}, {pipe.writer(), STDERR_FILENO}}};
    if (!request.argv.empty()) {
      launch.program = -1;
      launch.argv = request.argv;
    }
    for (int number = RunScript::kFirstHandedFd; const UniqueFd& fd : handed_)
      launch.fds.emplace_back(fd.get(), number++);
    if (!guarded_.empty()) launch.on_tree_root = [this](pid_t pid) { witness_->SetGuard({guarded_, pid}); };
    constexpr size_t kLongestArgument = 100'000;  // The kernel's limit is 128 KiB.
    UniqueFd long_script;
    if (request.script.size() > kLongestArgument) {
      long_script.Reset(::memfd_create("script", MFD_CLOEXEC));
      WriteBytes(long_script.get(), request.script);
      launch.argv.back() = "eval -- \"$(</proc/self/fd/40)\"";
      launch.fds.emplace_back(long_script.get(), 40);
    }
    Outcome outcome = RunToEnd(launch, std::array{&pipe}, request.timeout_millis);
    outcome.crashed = !outcome.output.empty() && request.argv.empty();
    outcome.output += output.Text();
    outcome.omitted_bytes = static_cast<int64_t>(output.omitted_bytes());
    return outcome;
  }

  Outcome Run(const RunScript& request) {
    if (const std::string error = files_.TakeError(); !error.empty()) {
      return {.exit_code = kCannotRunExitCode, .output = "baton: " + error + '\n', .crashed = true, .background = true};
    }
    const Instant start = node_.Now();
    const bool is_harness = request.harness != RunScript::Harness::kNone;
    if (is_harness && !harness_) harness_.emplace(node_, children_, bash_.get());
    Outcome outcome = is_harness            ? harness_->Run(request)
                      : request.fresh_shell ? RunInFreshShell(request)
                                            : shell_.Run(request);
    outcome.nanos = (node_.Now() - start).count();
    has_run_ = true;
    outcome.background = !LivingProcesses(shell_.pid()).empty();
    alone_ = !outcome.background;
    if (request.report_changes && shell_.state() != reported_) {
      reported_ = shell_.state();
      outcome.shell_changed = true;
      outcome.folder = reported_.folder;
      outcome.variables = reported_.variables;
    }
    return outcome;
  }

  Outcome Answer(const RunScript& request) {
    if (witness_ != nullptr && next_part_ > 0) witness_->IgnoreLookups();
    StartWitness();
    Outcome outcome = Run(request);
    if (witness_ != nullptr) witness_->NoteLookups();
    ReadFilesInto(outcome, request.read_files);
    if (witness_ != nullptr && !request.read_files.empty()) witness_->IgnoreLookups();
    if (witness_ != nullptr && request.report_changes) outcome.observations = witness_->Take();
    return outcome;
  }

  Outcome Run(const RunProgram& request) {
    const auto forward = [this](bool is_error) {
      return [this, is_error](std::string_view bytes) { node_.Send(Output{is_error, std::string(bytes)}); };
    };
    const OutputPipe output(forward(false));
    const OutputPipe errors(forward(true));
    const Launch launch{.argv = request.argv,
                        .environment = environment_,
                        .fds = {{output.writer(), STDOUT_FILENO}, {errors.writer(), STDERR_FILENO}},
                        .folder = reported_.folder};
    Outcome outcome = RunToEnd(launch, std::array{&output, &errors}, request.timeout_millis);
    has_run_ = true;
    return outcome;
  }

  NodeLink& node_;
  // Opened before any file is changed, so that deleting or replacing /bin/bash does not change what runs commands.
  UniqueFd bash_{::open("/bin/bash", O_PATH | O_CLOEXEC)};
  std::vector<std::string> environment_;
  ShellState reported_;
  Children children_;
  Shell shell_;
  std::optional<Harness> harness_;
  session::Router router_;
  FileChanger files_;
  std::optional<std::vector<std::string>> watched_patterns_;
  Witness* witness_ = nullptr;
  int64_t call_ = 0;
  int64_t next_part_ = 0;
  std::vector<std::string> guarded_;    // For `call_`, by the witness.
  std::vector<UniqueFd> handed_;        // With the script of `call_`.
  std::optional<std::string> outcome_;  // Of `call_`, encoded.
  bool alone_ = true;
  bool has_run_ = false;
  bool had_sessions_ = false;
  bool wrote_link_ = false;
};

}  // namespace

void Serve(wire::Channel node, UniqueFd oom_score, UniqueFd layer) {
  std::optional<wire::Frame> frame = node.Receive();
  const std::optional<Configure> setup = frame ? frame->As<Configure>() : std::nullopt;
  if (!setup) return;
  NodeLink link(std::move(node), *setup, std::move(frame->fds), std::move(layer));
  Guest(link, std::move(oom_score), *setup).Serve();
}

}  // namespace baton::guest
