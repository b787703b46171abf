#include "sandbox/session/fncall_service.h"

#include <algorithm>
#include <csignal>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "base/clock.h"
#include "proto/sandbox_session.grpc.pb.h"
#include "sandbox/admission.h"
#include "sandbox/requests.h"
#include "sandbox/session/call_pools.h"
#include "sandbox/session/calls.h"

namespace baton::sandbox::session {
namespace {

using Stage = proto::FnCallReply::Stage;

struct Language {
  std::string script;  // In the workspace, so that it can import the call's files, and named so as to hide none.
  std::vector<std::string> compile;
  std::vector<std::string> run;
  bool waits_for_code = false;
};

absl::StatusOr<Language> FindLanguage(const std::string& name) {
  const std::string stem = absl::StrCat(guest::kWorkspace, "/_main");
  static const auto* const languages = new std::map<std::string, Language>{
      {"bash", {stem + ".sh", {}, {"bash", stem + ".sh"}}},
      {"c", {stem + ".c", {"gcc", "-O2", "-pthread", "-o", stem, stem + ".c", "-lm"}, {stem}}},
      {"cpp", {stem + ".cpp", {"g++", "-std=c++17", "-O2", "-pthread", "-o", stem, stem + ".cpp"}, {stem}}},
      {"nodejs", {stem + ".js", {}, {"node", stem + ".js"}}},
      {"pytest", {stem + ".py", {}, {"python3", "-m", "pytest", stem + ".py"}}},
      {"python", {stem + ".py", {}, {"python3", stem + ".py"}, true}}};
  if (const auto found = languages->find(name); found != languages->end()) return found->second;
  const auto add_name = [](std::string* names, const auto& entry) { *names += entry.first; };
  return BadInput("there is no language ", Quoted(name), "; use one of ", absl::StrJoin(*languages, ", ", add_name));
}

absl::Status CheckCall(const proto::FnCallRequest& request) {
  constexpr size_t kLongestCode = 16 << 20;
  constexpr int kMostFetched = 1000;
  constexpr double kLongestSeconds = 24 * 3600;
  if (request.code().size() > kLongestCode) return BadInput("the code exceeds ", kLongestCode >> 20, " MiB");
  if (request.fetch_files_size() > kMostFetched) return BadInput("at most ", kMostFetched, " files can be fetched");
  for (const std::string& path : request.fetch_files()) RETURN_IF_ERROR(ToAbsolutePath(path).status());
  for (const double seconds : {request.compile_timeout_seconds(), request.run_timeout_seconds()}) {
    if (!(seconds >= 0 && seconds <= kLongestSeconds)) {
      return BadInput("a timeout is ", seconds, " seconds, and must be between 0 and ", kLongestSeconds);
    }
  }
  return absl::OkStatus();
}

// They are held in memory, and would get the session killed before the code had begun.
absl::Status CheckRoom(const proto::FnCallRequest& request, const proto::SandboxLimits& limits) {
  int64_t bytes = std::ssize(request.input()) + std::ssize(request.code());
  for (const proto::FileChange& file : request.spec().files()) bytes += std::ssize(file.content());
  if (bytes <= limits.memory_bytes() / 4 * 3) return absl::OkStatus();
  return BadInput("the code, files and input have ", bytes, " bytes, which is over three quarters of the memory limit");
}

// Without what has no meaning for a call, so that it divides no pool.
absl::StatusOr<CallPools::Recipe> ToRecipe(const proto::SandboxSpec& given, const Language& language) {
  ASSIGN_OR_RETURN(proto::SandboxSpec spec, ResolveSpec(given));
  if (IsMachine(spec) || !spec.memory().empty())
    return BadInput("a call runs in a container, not in a virtual machine");
  spec.clear_backend();
  spec.clear_ttl_seconds();
  spec.clear_watch();
  spec.clear_idle_pause_seconds();
  spec.clear_lifetime_seconds();
  spec.clear_pause_at_end();
  spec.clear_labels();
  // Only the node can read the blob store.
  if (std::ranges::any_of(given.files(), [](const proto::FileChange& file) { return !file.blob().empty(); })) {
    *spec.mutable_files() = given.files();
  }
  return CallPools::Recipe{std::move(spec), language.waits_for_code ? language.run : std::vector<std::string>()};
}

void SendFile(const proto::FileChange& file, Conversation& conversation) {
  std::string_view rest = file.content();
  do {
    guest::ChangeFile change = ToChangeFile(file);
    change.content = rest.substr(0, kPieceBytes);
    rest.remove_prefix(change.content.size());
    change.continued = !rest.empty();
    conversation.Send(std::move(change));
  } while (!rest.empty());
}

// One call, in its sandbox.
class CodeRun {
 public:
  explicit CodeRun(CallPools::Box& box) : box_(box), conversation_(*box.conversation) {}

  absl::StatusOr<proto::FnCallReply> Run(const proto::FnCallRequest& request, const Language& language) {
    conversation_.SendPieces(request.input());
    proto::FnCallReply reply;
    RunStage run{language.run, language.script, request.code(), true};
    if (!language.compile.empty()) {
      const RunStage compile{language.compile, std::exchange(run.script, {}), std::exchange(run.code, {})};
      ASSIGN_OR_RETURN(*reply.mutable_compile(), Perform(compile, request.compile_timeout_seconds()));
    }
    if (reply.compile().exit_code() == 0) {
      ASSIGN_OR_RETURN(*reply.mutable_run(), Perform(std::move(run), request.run_timeout_seconds()));
    }
    for (const std::string& path : request.fetch_files()) RETURN_IF_ERROR(Fetch(path, reply));
    return reply;
  }

 private:
  absl::StatusOr<Stage> Perform(RunStage request, double seconds) {
    const absl::Duration limit = absl::Ceil(absl::Seconds(seconds > 0 ? seconds : 10), absl::Milliseconds(1));
    request.timeout_millis = absl::ToInt64Milliseconds(limit);
    conversation_.set_subject({Quoted(request.argv[0]) + " with the call's code, files and input"});
    conversation_.Send(std::move(request));
    const absl::Time start = MonotonicNow();
    Stage stage;
    const absl::StatusOr<Ended> ended = Collect(limit + GuestLink::kGrace, stage);
    if (!ended.ok()) RETURN_IF_ERROR(ExcuseAsTheCodesDoing(ended.status()));
    const Ended end = ended.value_or(Ended{.exit_code = 128 + SIGKILL,
                                           .timed_out = absl::IsDeadlineExceeded(ended.status()),
                                           .nanos = absl::ToInt64Nanoseconds(MonotonicNow() - start)});
    stage.set_exit_code(static_cast<int32_t>(end.exit_code));
    stage.set_timed_out(end.timed_out);
    stage.set_seconds(absl::ToDoubleSeconds(absl::Nanoseconds(end.nanos)));
    return stage;
  }

  absl::StatusOr<Ended> Collect(absl::Duration patience, Stage& stage) {
    for (const absl::Time end = MonotonicNow() + patience;;) {
      ASSIGN_OR_RETURN(const wire::Frame frame, conversation_.Receive(end - MonotonicNow()));
      if (const std::optional<Ended> ended = frame.As<Ended>(); ended && IsPlausible(*ended)) return *ended;
      const std::optional<Printed> printed = frame.As<Printed>();
      if (!printed || printed->bytes.empty()) return Conversation::Garbled();
      std::string& text =
          printed->stream == Printed::Stream::kErrors ? *stage.mutable_errors() : *stage.mutable_output();
      text += printed->bytes;
      if (text.size() > kMaxStageOutputBytes) return Conversation::Garbled();
    }
  }

  // The code can kill or starve its session, and by using up the memory, the guest. Anything else is not its doing.
  absl::Status ExcuseAsTheCodesDoing(const absl::Status& status) {
    has_session_ = false;
    if (absl::IsAborted(status) || absl::IsDeadlineExceeded(status)) return absl::OkStatus();
    if (absl::IsResourceExhausted(status) || absl::IsPermissionDenied(status)) return BadInput(status.message());
    if (!absl::IsNotFound(status)) return status;
    // Exec knows why a guest has ended.
    proto::ExecRequest probe;
    *probe.mutable_sandbox() = box_.sandbox;
    probe.set_call_id("probe");
    probe.mutable_command()->add_argv("true");
    const absl::StatusOr<proto::ExecResult> result = box_.node->Exec(probe);
    if (!result.ok()) return absl::UnavailableError(result.status().message());
    return result->environment_crashed() ? absl::OkStatus() : BadInput(status.message());
  }

  // What cannot be read, or does not fit in the reply, counts as absent.
  absl::Status Fetch(const std::string& path, proto::FnCallReply& reply) {
    if (!has_session_) return absl::OkStatus();
    conversation_.Send(UseFile{UseFile::Action::kRead, *ToAbsolutePath(path), static_cast<int64_t>(room_)});
    std::string content;
    const absl::Status status = conversation_.ExpectMany<Piece>([&](const Piece& piece) {
      content += piece.bytes;
      return !piece.bytes.empty() && content.size() <= room_ ? absl::OkStatus() : Conversation::Garbled();
    });
    if (status.ok()) {
      room_ -= content.size();
      (*reply.mutable_files())[path] = std::move(content);
    }
    has_session_ = !absl::IsAborted(status) && !absl::IsDeadlineExceeded(status);
    const bool is_ours = absl::IsInternal(status) || absl::IsUnavailable(status) || absl::IsCancelled(status);
    return is_ours ? status : absl::OkStatus();
  }

  CallPools::Box& box_;
  Conversation& conversation_;
  bool has_session_ = true;
  size_t room_ = kMaxReplyBytes;
};

class FnCallService final : public proto::FnCall::Service {
 public:
  FnCallService(NodeFinder find_node, std::shared_ptr<Node> own_node)
      : find_node_(std::move(find_node)), pools_(std::move(own_node)) {}

  grpc::Status Call(grpc::ServerContext* call, const proto::FnCallRequest* request,
                    proto::FnCallReply* reply) override {
    return Respond(Run(*call, *request), *reply);
  }

 private:
  absl::StatusOr<proto::FnCallReply> Run(const grpc::ServerContext& call, const proto::FnCallRequest& request) {
    RETURN_IF_ERROR(find_node_(call).status());
    RETURN_IF_ERROR(CheckCall(request));
    ASSIGN_OR_RETURN(const Language language, FindLanguage(request.language()));
    ASSIGN_OR_RETURN(const CallPools::Recipe recipe, ToRecipe(request.spec(), language));
    RETURN_IF_ERROR(CheckRoom(request, recipe.spec.limits()));
    const Admission::Turn turn(admission_);
    if (call.IsCancelled()) return absl::CancelledError("the caller has gone");
    ASSIGN_OR_RETURN(std::unique_ptr<CallPools::Box> box, pools_.Take(recipe));
    const absl::Cleanup discard = [&] { pools_.Discard(std::move(box)); };
    box->conversation->set_cancellation([&call] { return call.IsCancelled(); });
    if (recipe.spec.files().empty()) {
      for (const proto::FileChange& file : request.spec().files()) SendFile(file, *box->conversation);
    }
    return CodeRun(*box).Run(request, language);
  }

  const NodeFinder find_node_;
  // So that in a burst a timeout measures the code, and not the crowd.
  const int calls_at_once_ = 2 * UsableCores();
  Admission admission_{calls_at_once_, absl::Milliseconds(500), [this] { return RunnableThreads() > calls_at_once_; }};
  CallPools pools_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewFnCallService(NodeFinder find_node, std::shared_ptr<Node> own_node) {
  return std::make_unique<FnCallService>(std::move(find_node), std::move(own_node));
}

}  // namespace baton::sandbox::session
