#include "sandbox/sandbox.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "sandbox/requests.h"

namespace baton::sandbox {
namespace {

// For the guest's own work, such as killing processes and replacing the shell, on a machine that may be overloaded.
constexpr absl::Duration kGrace = absl::Seconds(60);
constexpr int kKilledExitCode = 137;

// The guest shares the sandbox with the agent, so it is believed only within the bounds of the request.
bool IsPlausible(const guest::Outcome& outcome, const guest::RunScript& request) {
  constexpr int64_t kNoticeBytes = 8192;  // The mark of a cut, or an error that names a path.
  const auto was_requested = [&](const std::string& path) { return std::ranges::count(request.read_files, path) > 0; };
  const auto is_small = [](const std::string& content) { return content.size() <= guest::kMaxReadFileBytes; };
  return outcome.exit_code >= 0 && outcome.exit_code <= 255 && outcome.omitted_bytes >= 0 &&
         std::ssize(outcome.output) <= request.max_output_bytes + kNoticeBytes &&
         outcome.file_paths.size() == outcome.file_contents.size() &&
         std::ranges::all_of(outcome.file_paths, was_requested) && std::ranges::all_of(outcome.file_contents, is_small);
}

}  // namespace

Sandbox::Sandbox(std::unique_ptr<container::Container> container, const BlobStore& blobs, int64_t disk_bytes,
                 std::function<bool()> cancelled)
    : container_(std::move(container)),
      blobs_(blobs),
      recorder_(container_->layer(), disk_bytes, blobs),
      cancelled_(std::move(cancelled)) {}

bool Sandbox::AwaitGuest(int fd, short events) {
  constexpr int kCancelCheckMillis = 100;
  for (pollfd watched{.fd = fd, .events = events}; link_ == Link::kOpen;) {
    const bool ready = ::poll(&watched, 1, kCancelCheckMillis) > 0;
    if (ready) return true;
    // Counting waits, not reading the clock, forgives the time that this process or the machine was suspended.
    patience_ -= absl::Milliseconds(kCancelCheckMillis);
    if (patience_ < absl::ZeroDuration()) link_ = Link::kOverdue;
    if (cancelled_()) link_ = Link::kCancelled;
  }
  return false;
}

template <typename Request>
void Sandbox::Send(Request request) {
  if (link_ != Link::kOpen) return;
  patience_ = kGrace;
  const bool sent = container_->guest().Send(std::move(request), {}, std::bind_front(&Sandbox::AwaitGuest, this));
  if (!sent && link_ == Link::kOpen) link_ = Link::kClosed;
}

std::optional<wire::Frame> Sandbox::Receive() {
  if (link_ != Link::kOpen) return std::nullopt;
  std::optional<wire::Frame> frame = container_->guest().Receive(std::bind_front(&Sandbox::AwaitGuest, this));
  if (!frame && link_ == Link::kOpen) link_ = Link::kClosed;
  return frame;
}

absl::StatusOr<std::unique_ptr<Sandbox>> Sandbox::Create(const Platform& platform, const proto::SandboxSpec& spec,
                                                         std::function<bool()> cancelled) {
  RETURN_IF_ERROR(CheckSpec(spec));
  ASSIGN_OR_RETURN(const container::Limits limits, ResolveLimits(spec.limits()));
  ASSIGN_OR_RETURN(const std::filesystem::path image, ResolveImage(spec.image(), platform.base_image));
  auto container = platform.host->Start(image, limits);
  // The codes of system errors would be mistaken for those of the protocol.
  if (!container.ok())
    return absl::InternalError(absl::StrCat("cannot start a sandbox: ", container.status().message()));
  std::unique_ptr<Sandbox> sandbox(
      new Sandbox(*std::move(container), platform.blobs, limits.disk_bytes, std::move(cancelled)));
  guest::Configure setup = ToConfigure(spec);
  sandbox->environment_ = setup.environment;
  sandbox->Send(std::move(setup));
  RETURN_IF_ERROR(sandbox->SendFiles(spec.files()));
  return sandbox;
}

absl::Status Sandbox::SendFiles(const google::protobuf::RepeatedPtrField<proto::FileChange>& files) {
  constexpr size_t kChunkBytes = 256 << 10;  // The guest's memory counts against the sandbox's limit.
  for (const proto::FileChange& file : files) {
    const absl::StatusOr<std::string> blob = file.blob().empty() ? std::string() : blobs_.Get(file.blob());
    if (!blob.ok()) return absl::DataLossError(absl::StrCat("cannot read a blob: ", blob.status().message()));
    std::string_view rest = file.blob().empty() ? file.content() : *blob;
    do {
      guest::ChangeFile change = ToChangeFile(file);
      change.content = rest.substr(0, kChunkBytes);
      rest.remove_prefix(change.content.size());
      change.continued = !rest.empty();
      Send(std::move(change));
    } while (!rest.empty());
  }
  return absl::OkStatus();
}

absl::Status Sandbox::SetBaseline() {
  Send(guest::Sync{});
  const std::optional<wire::Frame> reply = Receive();
  const std::optional<guest::Done> done = reply ? reply->As<guest::Done>() : std::nullopt;
  if (!done) {
    ASSIGN_OR_RETURN(const proto::ExecResult crash, ExplainSilence());
    if (crash.out_of_memory()) return BadInput("the sandbox's files exceed its memory limit");
    return absl::InternalError("a new sandbox did not answer");
  }
  if (!done->error.empty()) return BadInput(done->error);
  return recorder_.SetBaseline();
}

bool Sandbox::TakeOutOfMemory() {
  const int64_t before = std::exchange(out_of_memory_kills_, container_->cgroup().OutOfMemoryKills());
  return out_of_memory_kills_ > before;
}

// The agent can starve the guest, of time or of memory, but has no other way to end it.
absl::StatusOr<proto::ExecResult> Sandbox::ExplainSilence() {
  container_->Kill();
  if (link_ == Link::kCancelled) return absl::CancelledError("the call was cancelled");
  proto::ExecResult result;
  result.set_out_of_memory(TakeOutOfMemory());
  crashed_ |= link_ != Link::kClosed || result.out_of_memory();
  if (!crashed_) return absl::NotFoundError("the sandbox was killed from outside");
  result.set_exit_code(kKilledExitCode);
  result.set_output("baton: the sandbox has crashed\n");
  result.set_timed_out(link_ == Link::kOverdue);
  result.set_environment_crashed(true);
  link_ = Link::kClosed;
  return result;
}

absl::StatusOr<proto::ExecResult> Sandbox::ToResult(const std::optional<wire::Frame>& reply,
                                                    const guest::RunScript& request) {
  std::optional<guest::Outcome> outcome = reply ? reply->As<guest::Outcome>() : std::nullopt;
  if (reply && !(outcome && IsPlausible(*outcome, request))) link_ = Link::kGarbled;
  if (link_ != Link::kOpen) return ExplainSilence();
  proto::ExecResult result;
  result.set_exit_code(static_cast<int32_t>(outcome->exit_code));
  result.set_output(std::move(outcome->output));
  result.set_omitted_bytes(outcome->omitted_bytes);
  result.set_timed_out(outcome->timed_out);
  result.set_out_of_memory(TakeOutOfMemory());
  result.set_environment_crashed(outcome->crashed);
  result.set_background_processes(outcome->background);
  if (outcome->shell_changed) {
    result.mutable_shell()->set_folder(std::move(outcome->folder));
    result.mutable_shell()->set_variables(std::move(outcome->variables));
  }
  for (size_t i = 0; i < outcome->file_paths.size(); ++i) {
    (*result.mutable_read_files())[outcome->file_paths[i]] = std::move(outcome->file_contents[i]);
  }
  return result;
}

absl::Status Sandbox::SetFrozen(bool frozen) {
  const container::Cgroup& cgroup = container_->cgroup();
  if (cgroup.can_freeze()) return frozen ? cgroup.Freeze() : cgroup.Thaw();
  Send(guest::SetPaused{frozen});
  Receive();  // If the guest is lost now, the next command says why.
  return absl::OkStatus();
}

absl::Status Sandbox::RecordChanges(proto::ExecResult& result) {
  if (!result.background_processes()) return recorder_.Record(result);
  absl::Status status = SetFrozen(true);
  if (status.ok()) status = recorder_.Record(result);
  status.Update(SetFrozen(false));
  return status;
}

absl::StatusOr<proto::ExecResult> Sandbox::Exec(const proto::Command& command) {
  RETURN_IF_ERROR(SendFiles(command.files()));
  const guest::RunScript request = ToRunScript(command, environment_);
  const absl::Time start = absl::Now();
  Send(request);
  patience_ += absl::Milliseconds(request.timeout_millis);
  ASSIGN_OR_RETURN(proto::ExecResult result, ToResult(Receive(), request));
  result.set_seconds(absl::ToDoubleSeconds(absl::Now() - start));
  if (const absl::Status status = command.record_changes() ? RecordChanges(result) : absl::OkStatus(); !status.ok()) {
    return absl::InternalError(absl::StrCat("cannot record file changes: ", status.message()));
  }
  return result;
}

absl::StatusOr<proto::ExecResult> Sandbox::Run(std::vector<std::string> argv, absl::Duration timeout,
                                               absl::FunctionRef<absl::Status(const guest::Output&)> on_output) {
  if (argv.empty() || argv.size() > wire::kMaxListSize)
    return BadInput("a command has 1 to ", wire::kMaxListSize, " words");
  timeout = std::min(timeout, absl::Hours(24 * 365 * 100));
  Send(guest::RunProgram{std::move(argv), absl::ToInt64Milliseconds(absl::Ceil(timeout, absl::Milliseconds(1)))});
  patience_ += timeout;
  while (true) {
    const std::optional<wire::Frame> frame = Receive();
    const std::optional<guest::Output> output = frame ? frame->As<guest::Output>() : std::nullopt;
    if (!output) return ToResult(frame, {});
    RETURN_IF_ERROR(on_output(*output));
    if (cancelled_()) link_ = Link::kCancelled;
  }
}

}  // namespace baton::sandbox
