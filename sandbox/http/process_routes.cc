#include "sandbox/http/process_routes.h"

#include <csignal>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "sandbox/http/connect_rpc.h"

namespace baton::sandbox::http {
namespace {

using ProcessEvents = Subscription<proto::ProcessEvent>;

proto::ProcessRef SelectedProcess(const Session& session, const Fields& request) {
  const Fields selector = request.Object("process");
  if (!selector.Has("pid") && selector.IsBlank("tag")) request.Refuse("process", "an object with a pid or a tag");
  proto::ProcessRef process;
  *process.mutable_sandbox() = session.Sandbox();
  process.set_pid(selector.Integer("pid", 0, 1, INT32_MAX));
  process.set_tag(selector.Text("tag"));
  return process;
}

proto::TerminalSize SizeOf(const Fields& request) {
  const Fields size = request.Object("pty").Object("size");
  proto::TerminalSize terminal;
  terminal.set_columns(size.Integer("cols", 80, 0, UINT16_MAX));
  terminal.set_rows(size.Integer("rows", 24, 0, UINT16_MAX));
  return terminal;
}

// In the words of Go's os.ProcessState, which envd passes on.
Json DescribeEnd(const proto::ProcessEvent::Ended& ended) {
  const bool exited = ended.signal() == 0;
  const std::string status = exited ? absl::StrCat("exit status ", ended.exit_code())
                                    : "signal: " + absl::AsciiStrToLower(::strsignal(ended.signal()));
  Json end = {{"exitCode", exited ? ended.exit_code() : -1}, {"exited", exited}, {"status", status}};
  if (ended.exit_code() != 0) end["error"] = status;
  return end;
}

Json DescribeEvent(const proto::ProcessEvent* event) {
  const auto data = [](const char* stream, const std::string& bytes) {
    return Json{{"data", {{stream, absl::Base64Escape(bytes)}}}};
  };
  switch (event == nullptr ? proto::ProcessEvent::EVENT_NOT_SET : event->event_case()) {
    case proto::ProcessEvent::kStarted:
      return {{"start", {{"pid", event->started()}}}};
    case proto::ProcessEvent::kOutput:
      return data("stdout", event->output());
    case proto::ProcessEvent::kErrors:
      return data("stderr", event->errors());
    case proto::ProcessEvent::kTerminal:
      return data("pty", event->terminal());
    case proto::ProcessEvent::kEnded:
      return {{"end", DescribeEnd(event->ended())}};
    default:
      return {{"keepalive", Json::object()}};
  }
}

absl::Status RelayProcess(const absl::StatusOr<const proto::ProcessEvent*>& first, ProcessEvents& events,
                          Outbox& outbox) {
  RETURN_IF_ERROR(first.status());
  for (const proto::ProcessEvent* event = *first; !events.has_ended(); event = events.Next(outbox.wake_time())) {
    if (event != nullptr && event->ended().timed_out()) {
      return absl::DeadlineExceededError("the process was killed at its timeout");
    }
    RETURN_IF_ERROR(outbox.Send({{"event", DescribeEvent(event)}}));
    if (event != nullptr && event->has_ended()) return absl::OkStatus();
  }
  return events.status().ok() ? absl::UnavailableError("the process's stream ended early") : events.status();
}

absl::Status StartProcess(const Session& session, const Fields& request, Outbox& outbox) {
  proto::StartProcessRequest start;
  *start.mutable_sandbox() = session.Sandbox();
  proto::ProcessSpec& spec = *start.mutable_process();
  const Fields config = request.Object("process");
  if (config.IsBlank("cmd")) config.Refuse("cmd", "the name of a program");
  spec.add_argv(config.Text("cmd"));
  for (const std::string& argument : config.Texts("args")) spec.add_argv(argument);
  if (session.user == "root") (*spec.mutable_environment())["HOME"] = session.Home();
  for (const auto& [name, value] : config.TextMap("envs")) (*spec.mutable_environment())[name] = value;
  spec.set_folder(session.Absolute(config.Text("cwd")));
  spec.set_keep_input_open(request.Flag("stdin", true) || request.Has("pty"));
  if (request.Has("pty")) *spec.mutable_terminal() = SizeOf(request);
  if (outbox.timeout() < absl::Hours(365 * 24)) spec.set_timeout_seconds(absl::ToDoubleSeconds(outbox.timeout()));
  spec.set_tag(request.Text("tag"));
  RETURN_IF_ERROR(request.status());

  while (true) {
    ProcessEvents events(session.caller, session.caller.backend.processes, &ProcessesStub::PrepareAsyncStart, start);
    const absl::StatusOr<const proto::ProcessEvent*> first = events.First();
    // A command may have removed the home folder, and the next must still run.
    if (!absl::IsInvalidArgument(first.status()) || !config.IsBlank("cwd") || spec.folder() == "/") {
      return RelayProcess(first, events, outbox);
    }
    spec.set_folder("/");
  }
}

absl::Status ConnectToProcess(const Session& session, const Fields& request, Outbox& outbox) {
  const proto::ProcessRef process = SelectedProcess(session, request);
  RETURN_IF_ERROR(request.status());
  ProcessEvents events(session.caller, session.caller.backend.processes, &ProcessesStub::PrepareAsyncConnect, process);
  return RelayProcess(events.First(), events, outbox);
}

absl::StatusOr<Json> ListProcesses(const Session& session) {
  ASSIGN_OR_RETURN(const proto::ListProcessesReply reply,
                   session.caller.Call(session.caller.backend.processes, &ProcessesStub::List, session.Sandbox()));
  Json processes = Json::array();
  for (const proto::ListProcessesReply::Running& running : reply.processes()) {
    const proto::ProcessSpec& spec = running.process();
    if (spec.argv().empty()) continue;
    Json process = {
        {"pid", running.pid()},
        {"config",
         {{"cmd", spec.argv(0)},
          {"args", std::vector<std::string>(spec.argv().begin() + 1, spec.argv().end())},
          {"envs", std::map<std::string, std::string>(spec.environment().begin(), spec.environment().end())},
          {"cwd", spec.folder()}}}};
    if (!spec.tag().empty()) process["tag"] = spec.tag();
    processes.push_back(std::move(process));
  }
  return Json{{"processes", std::move(processes)}};
}

absl::Status Control(const Session& session, const proto::ControlProcessRequest& control) {
  return session.caller.Call(session.caller.backend.processes, &ProcessesStub::Control, control).status();
}

absl::Status SendInput(const Session& session, const proto::ProcessRef& process, const Fields& request) {
  constexpr size_t kPieceBytes = 1 << 20;
  const Fields input = request.Object("input");
  const std::string bytes = input.Bytes(input.Has("pty") ? "pty" : "stdin");
  RETURN_IF_ERROR(request.status());
  proto::ControlProcessRequest control;
  *control.mutable_process() = process;
  for (size_t sent = 0; sent == 0 || sent < bytes.size(); sent += kPieceBytes) {
    control.set_input(std::string_view(bytes).substr(sent, kPieceBytes));
    RETURN_IF_ERROR(Control(session, control));
  }
  return absl::OkStatus();
}

Response StreamInput(const Session& session, const Request& request) {
  std::optional<proto::ProcessRef> process;
  return AnswerClientStream(request, [&](const Fields& message) {
    if (message.Has("start")) process = SelectedProcess(session, message.Object("start"));
    if (!process) return BadInput("the first message must be start");
    return message.Has("data") ? SendInput(session, *process, message.Object("data")) : message.status();
  });
}

int SignalOf(const Fields& request) {
  if (const Json* signal = request.Find("signal")) {
    if (*signal == "SIGNAL_SIGKILL" || *signal == SIGKILL) return SIGKILL;
    if (*signal == "SIGNAL_SIGTERM" || *signal == SIGTERM) return SIGTERM;
  }
  request.Refuse("signal", "SIGNAL_SIGKILL or SIGNAL_SIGTERM");
  return 0;
}

absl::Status ActOnProcess(const Session& session, std::string_view method, const Fields& request) {
  proto::ControlProcessRequest control;
  *control.mutable_process() = SelectedProcess(session, request);
  if (method == "SendInput") return SendInput(session, control.process(), request);
  if (method == "SendSignal") control.set_signal(SignalOf(request));
  if (method == "CloseStdin") control.set_close_input(true);
  if (method == "Update" && request.Has("pty")) *control.mutable_resize() = SizeOf(request);
  RETURN_IF_ERROR(request.status());
  return control.action_case() == control.ACTION_NOT_SET ? absl::OkStatus() : Control(session, control);
}

}  // namespace

Reply AnswerProcess(const Session& session, std::string_view method, const Request& request) {
  if (method == "Start") return AnswerServerStream(request, std::bind_front(StartProcess, session));
  if (method == "Connect") return AnswerServerStream(request, std::bind_front(ConnectToProcess, session));
  if (method == "StreamInput") return StreamInput(session, request);
  if (method == "List") return AnswerUnary(request, [&](const Fields&) { return ListProcesses(session); });
  if (method != "SendInput" && method != "SendSignal" && method != "CloseStdin" && method != "Update") {
    return NoSuchRoute(request);
  }
  return AnswerUnary(request, [&](const Fields& fields) -> absl::StatusOr<Json> {
    RETURN_IF_ERROR(ActOnProcess(session, method, fields));
    return Json::object();
  });
}

}  // namespace baton::sandbox::http
