#include "sandbox/session/process_service.h"

#include <climits>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "proto/sandbox_session.grpc.pb.h"
#include "sandbox/requests.h"
#include "sandbox/session/calls.h"

namespace baton::sandbox::session {
namespace {

using Events = grpc::ServerWriter<proto::ProcessEvent>;

absl::Status CheckSize(const proto::TerminalSize& size) {
  if (size.columns() <= USHRT_MAX && size.rows() <= USHRT_MAX) return absl::OkStatus();
  return BadInput("a terminal has at most ", USHRT_MAX, " columns and rows");
}

absl::Status CheckTag(const std::string& tag) {
  constexpr size_t kLongest = 1024;
  return tag.size() <= kLongest ? absl::OkStatus() : BadInput("a tag has at most ", kLongest, " bytes");
}

absl::StatusOr<StartProcess> ToStartProcess(const proto::ProcessSpec& spec) {
  const auto has_nul = [](const std::string& word) { return absl::StrContains(word, '\0'); };
  if (spec.argv().empty() || std::ranges::any_of(spec.argv(), has_nul)) {
    return BadInput("argv is empty, or holds a NUL byte");
  }
  proto::Command alike;
  *alike.mutable_argv() = spec.argv();
  *alike.mutable_environment() = spec.environment();
  alike.set_timeout_seconds(spec.timeout_seconds());
  RETURN_IF_ERROR(CheckCommand(alike));
  RETURN_IF_ERROR(CheckSize(spec.terminal()));
  RETURN_IF_ERROR(CheckTag(spec.tag()));
  StartProcess request{.argv = {spec.argv().begin(), spec.argv().end()},
                       .keep_input_open = spec.keep_input_open(),
                       .has_terminal = spec.has_terminal(),
                       .columns = spec.terminal().columns(),
                       .rows = spec.terminal().rows(),
                       .timeout_millis = spec.timeout_seconds() > 0 ? TimeoutMillis(alike) : 0,
                       .tag = spec.tag()};
  for (const auto& [name, value] : spec.environment()) request.environment.push_back(absl::StrCat(name, "=", value));
  if (!spec.folder().empty()) {
    ASSIGN_OR_RETURN(request.folder, ToAbsolutePath(spec.folder()));
  }
  return request;
}

proto::ProcessSpec ToProcessSpec(const StartProcess& request) {
  proto::ProcessSpec spec;
  spec.mutable_argv()->Add(request.argv.begin(), request.argv.end());
  for (const std::string& entry : request.environment) {
    const std::pair<std::string, std::string> variable = absl::StrSplit(ToValidUtf8(entry), absl::MaxSplits('=', 1));
    (*spec.mutable_environment())[variable.first] = variable.second;
  }
  spec.set_folder(request.folder);
  spec.set_keep_input_open(request.keep_input_open);
  if (request.has_terminal) {
    spec.mutable_terminal()->set_columns(request.columns);
    spec.mutable_terminal()->set_rows(request.rows);
  }
  spec.set_timeout_seconds(static_cast<double>(request.timeout_millis) / 1000);
  spec.set_tag(ToValidUtf8(request.tag));
  return spec;
}

bool IsPid(const Started& started) { return started.pid > 0 && started.pid <= INT32_MAX; }

absl::StatusOr<proto::ProcessEvent> ToEvent(const absl::StatusOr<wire::Frame>& frame) {
  proto::ProcessEvent event;
  // A process is killed with its session.
  const std::optional<Ended> ended = absl::IsAborted(frame.status()) ? Ended{128 + SIGKILL, SIGKILL}
                                     : frame.ok()                    ? frame->As<Ended>()
                                                                     : std::nullopt;
  if (ended && IsPlausible(*ended)) {
    event.mutable_ended()->set_exit_code(static_cast<int32_t>(ended->exit_code));
    event.mutable_ended()->set_signal(static_cast<int32_t>(ended->signal));
    event.mutable_ended()->set_timed_out(ended->timed_out);
    return event;
  }
  RETURN_IF_ERROR(frame.status());
  std::optional<Printed> printed = frame->As<Printed>();
  if (!printed || printed->bytes.size() > kPieceBytes) return Conversation::Garbled();
  std::string& bytes = printed->stream == Printed::Stream::kOutput   ? *event.mutable_output()
                       : printed->stream == Printed::Stream::kErrors ? *event.mutable_errors()
                                                                     : *event.mutable_terminal();
  bytes = std::move(printed->bytes);
  return event;
}

absl::Status RelayEvents(Conversation& conversation, const Started& started, absl::Duration patience, Events& caller) {
  if (!IsPid(started)) return Conversation::Garbled();
  proto::ProcessEvent event;
  event.set_started(static_cast<int32_t>(started.pid));
  while (!event.has_ended()) {
    RETURN_IF_ERROR(Emit(caller, event));
    ASSIGN_OR_RETURN(event, ToEvent(conversation.Receive(patience)));
  }
  caller.WriteLast(event, {});
  return absl::OkStatus();
}

std::string NameOf(const proto::ProcessRef& process) {
  return process.pid() != 0 ? absl::StrCat(process.pid()) : Quoted(process.tag());
}

// A session whose process has just ended hangs up on those who were about to reach it.
template <typename Reply>
absl::StatusOr<Reply> ExpectOf(const proto::ProcessRef& process, Conversation& conversation, absl::Duration patience) {
  absl::StatusOr<Reply> reply = conversation.Expect<Reply>(patience);
  if (absl::IsAborted(reply.status())) return absl::NotFoundError("no process " + NameOf(process));
  return reply;
}

class ProcessService final : public proto::SandboxProcesses::Service {
 public:
  explicit ProcessService(NodeFinder find_node) : find_node_(std::move(find_node)) {}

  grpc::Status Start(grpc::ServerContext* call, const proto::StartProcessRequest* request, Events* caller) override {
    return ToGrpc(StartAndRelay(*call, *request, *caller));
  }

  grpc::Status Connect(grpc::ServerContext* call, const proto::ProcessRef* request, Events* caller) override {
    return ToGrpc(Listen(*call, *request, *caller));
  }

  grpc::Status List(grpc::ServerContext* call, const proto::SandboxRef* request,
                    proto::ListProcessesReply* reply) override {
    return Respond(Running(*call, *request), *reply);
  }

  grpc::Status Control(grpc::ServerContext* call, const proto::ControlProcessRequest* request,
                       proto::SessionDone*) override {
    return ToGrpc(Act(*call, *request));
  }

 private:
  using Order = guest::session::Control;

  absl::Status StartAndRelay(const grpc::ServerContext& call, const proto::StartProcessRequest& request,
                             Events& caller) {
    ASSIGN_OR_RETURN(const StartProcess start, ToStartProcess(request.process()));
    ASSIGN_OR_RETURN(Conversation conversation,
                     Converse(find_node_, call, request.sandbox(), {Quoted(start.argv[0]), Quoted(start.folder)}));
    conversation.Send(start);
    ASSIGN_OR_RETURN(const Started started, conversation.Expect<Started>());
    const absl::Duration limit =
        start.timeout_millis > 0 ? absl::Milliseconds(start.timeout_millis) : absl::InfiniteDuration();
    return RelayEvents(conversation, started, limit + GuestLink::kGrace, caller);
  }

  absl::StatusOr<Conversation> Reach(const grpc::ServerContext& call, const proto::ProcessRef& process, Order order) {
    if (process.pid() == 0 && process.tag().empty()) return BadInput("a process is named by its pid or its tag");
    RETURN_IF_ERROR(CheckTag(process.tag()));
    ASSIGN_OR_RETURN(Conversation conversation, Converse(find_node_, call, process.sandbox(), {NameOf(process)}));
    conversation.Send(ReachProcess{process.pid(), process.tag()});
    conversation.Send(std::move(order));
    return conversation;
  }

  absl::Status Listen(const grpc::ServerContext& call, const proto::ProcessRef& process, Events& caller) {
    ASSIGN_OR_RETURN(Conversation conversation, Reach(call, process, {Order::Action::kListen}));
    ASSIGN_OR_RETURN(const Started started, ExpectOf<Started>(process, conversation, GuestLink::kGrace));
    return RelayEvents(conversation, started, absl::InfiniteDuration(), caller);
  }

  absl::StatusOr<proto::ListProcessesReply> Running(const grpc::ServerContext& call, const proto::SandboxRef& sandbox) {
    ASSIGN_OR_RETURN(Conversation conversation, Converse(find_node_, call, sandbox, {}));
    conversation.Send(ListProcesses{});
    proto::ListProcessesReply reply;
    size_t bytes = 0;
    RETURN_IF_ERROR(conversation.ExpectMany<Started>([&](const Started& started) -> absl::Status {
      ASSIGN_OR_RETURN(const StartProcess request, conversation.Expect<StartProcess>());
      if (!IsPid(started) || std::cmp_greater_equal(reply.processes_size(), kMaxProcesses)) {
        return Conversation::Garbled();
      }
      proto::ListProcessesReply::Running& running = *reply.add_processes();
      running.set_pid(static_cast<int32_t>(started.pid));
      *running.mutable_process() = ToProcessSpec(request);
      bytes += running.ByteSizeLong();
      if (bytes <= kMaxReplyBytes) return absl::OkStatus();
      return absl::ResourceExhaustedError("the list of processes is too long");
    }));
    return reply;
  }

  absl::Status Command(const grpc::ServerContext& call, const proto::ProcessRef& process, Order order) {
    // Input waits, as for any pipe, until the process reads or ends.
    const bool may_wait = order.action == Order::Action::kInput || order.action == Order::Action::kCloseInput;
    ASSIGN_OR_RETURN(Conversation conversation, Reach(call, process, std::move(order)));
    return ExpectOf<guest::Done>(process, conversation, may_wait ? absl::InfiniteDuration() : GuestLink::kGrace)
        .status();
  }

  absl::Status Act(const grpc::ServerContext& call, const proto::ControlProcessRequest& request) {
    using enum Order::Action;
    const proto::ProcessRef& process = request.process();
    if (request.has_input()) {
      constexpr size_t kMostAtOnce = 256 << 10;  // A session's memory counts against the sandbox's limit.
      size_t at = 0;
      do {
        RETURN_IF_ERROR(Command(call, process, {kInput, request.input().substr(at, kMostAtOnce)}));
      } while ((at += kMostAtOnce) < request.input().size());
      return absl::OkStatus();
    }
    if (request.close_input()) return Command(call, process, {kCloseInput});
    if (request.has_signal()) {
      if (request.signal() < 0 || request.signal() >= NSIG) return BadInput("there is no signal ", request.signal());
      return Command(call, process, {.action = kSignal, .signal = request.signal()});
    }
    if (!request.has_resize()) return BadInput("the request has no action");
    RETURN_IF_ERROR(CheckSize(request.resize()));
    return Command(call, process,
                   {.action = kResize, .columns = request.resize().columns(), .rows = request.resize().rows()});
  }

  const NodeFinder find_node_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewProcessService(NodeFinder find_node) {
  return std::make_unique<ProcessService>(std::move(find_node));
}

}  // namespace baton::sandbox::session
