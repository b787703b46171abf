#include "sandbox/sandbox.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/fault_point.h"
#include "base/status.h"
#include "sandbox/evidence.h"
#include "sandbox/harness.h"
#include "sandbox/requests.h"
#include "sandbox/vm/saved_files.h"

namespace baton::sandbox {
namespace {

using enum GuestLink::State;

constexpr int kKilledExitCode = 137;

// The guest shares the sandbox with the agent, so it is believed only within the bounds of the request.
bool IsPlausible(const guest::Outcome& outcome, const guest::RunScript& request) {
  constexpr int64_t kNoticeBytes = 8192;  // The mark of a cut, or an error that names a path.
  const auto was_requested = [&](const std::string& path) { return std::ranges::count(request.read_files, path) > 0; };
  const auto is_small = [](const std::string& content) { return content.size() <= guest::kMaxReadFileBytes; };
  return outcome.exit_code >= 0 && outcome.exit_code <= 255 && outcome.omitted_bytes >= 0 && outcome.nanos >= 0 &&
         std::ssize(outcome.output) <= request.max_output_bytes + kNoticeBytes && HasPlausibleRequest(outcome) &&
         outcome.file_paths.size() == outcome.file_contents.size() &&
         std::ranges::all_of(outcome.file_paths, was_requested) && std::ranges::all_of(outcome.file_contents, is_small);
}

absl::Status CannotStart(const absl::Status& cause) {
  const absl::Status status = WithContext(cause, "cannot start a sandbox");
  const bool is_of_protocol =
      absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status) || absl::IsCancelled(status);
  return is_of_protocol ? status : AsOurFailure(status);
}

absl::Status AsSnapshotFailure(const absl::Status& status) {
  return absl::IsInvalidArgument(status) ? status : AsOurFailure(status);
}

absl::StatusOr<std::string> ReadBlob(const BlobStore& blobs, const std::string& id) {
  absl::StatusOr<std::string> blob = WithContext(blobs.Get(id), "cannot read a blob");
  if (blob.ok()) return blob;
  const absl::Status& status = blob.status();
  const bool lost = absl::IsNotFound(status) || absl::IsDataLoss(status) || absl::IsInvalidArgument(status);
  return lost ? absl::DataLossError(status.message()) : AsOurFailure(status);
}

}  // namespace

Sandbox::Sandbox(Origin origin, std::unique_ptr<Enclosure> enclosure, std::function<bool()> cancelled)
    : platform_(origin.platform),
      pass_(std::move(origin.pass)),
      spec_(std::move(origin.spec)),
      image_(std::move(origin.image)),
      root_(std::move(origin.root)),
      lease_(std::move(origin.lease)),
      enclosure_(std::move(enclosure)),
      freezer_(*enclosure_),
      link_(*enclosure_, freezer_, std::move(cancelled)),
      recorder_(spec_.limits().disk_bytes(), platform_.blobs),
      can_pause_(!origin.files.socket.empty()) {}

absl::StatusOr<std::unique_ptr<Sandbox>> Sandbox::Create(const Platform& platform, const proto::SandboxSpec& spec,
                                                         std::function<bool()> cancelled, const SandboxFiles& files) {
  if (spec.memory().empty()) return Start(platform, spec, nullptr, std::move(cancelled), files);
  ASSIGN_OR_RETURN(const std::string record, ReadBlob(platform.blobs, spec.memory()));
  const absl::StatusOr<proto::SavedMachine> original = vm::ParseSavedMachine(record);
  if (!original.ok())
    return BadInput("cannot start from the memory ", spec.memory(), ": ", original.status().message());
  if (!IsMachine(original->spec())) return BadInput("the memory ", spec.memory(), " is not a machine's");
  return Start(platform, AsForkOf(original->spec(), spec), &*original, std::move(cancelled), files);
}

absl::StatusOr<std::unique_ptr<Sandbox>> Sandbox::Start(const Platform& platform, const proto::SandboxSpec& spec,
                                                        const proto::SavedMachine* original,
                                                        std::function<bool()> cancelled, const SandboxFiles& files) {
  Origin origin{platform, files};
  ASSIGN_OR_RETURN(origin.spec, ResolveSpec(spec));
  if (platform.gate != nullptr) {
    ASSIGN_OR_RETURN(origin.pass, platform.gate->Admit(spec, origin.spec));
  }
  ASSIGN_OR_RETURN(origin.image, spec.disk().empty() ? FindRoot(platform, spec) : proto::Image());
  // A verifier may use half of the reserve, since its verdict is what frees the agent's sandbox.
  RETURN_IF_ERROR(CheckMemoryPressure(files.socket.empty() ? platform.reserve_bytes / 2 : platform.reserve_bytes));
  ASSIGN_OR_RETURN(origin.root, WithContext(Root::Acquire(platform, origin.image), "cannot start a sandbox"));
  absl::StatusOr<Lease> lease = Lease::Create(files.lease);
  if (!lease.ok()) return CannotStart(lease.status());
  origin.lease = std::make_unique<Lease>(*std::move(lease));
  absl::StatusOr<std::unique_ptr<Enclosure>> enclosure = origin.Start(original, cancelled);
  if (!enclosure.ok()) return CannotStart(enclosure.status());
  FaultPoint("node-create-spawned");
  std::unique_ptr<Sandbox> sandbox(new Sandbox(std::move(origin), *std::move(enclosure), std::move(cancelled)));
  guest::Configure setup = ToConfigure(spec, sandbox->image_);
  sandbox->environment_ = setup.environment;
  RETURN_IF_ERROR(AsOurFailure(sandbox->enclosure_->Configure(std::move(setup), sandbox->link_.Waiter())));
  if (original != nullptr) sandbox->TakeOutOfMemory();
  if (spec.has_network()) RETURN_IF_ERROR(CannotStart(sandbox->enclosure_->SetNetwork(spec.network())));
  RETURN_IF_ERROR(sandbox->SendFiles(spec.files(), 0));
  return sandbox;
}

absl::Status Sandbox::SetNetwork(const proto::Network& rules) {
  if (!spec_.has_network()) return BadInput("the sandbox was created without a network, and cannot be given one");
  return AsOurFailure(enclosure_->SetNetwork(rules));
}

// A machine's files reach its disk only when it is frozen.
absl::Status Sandbox::WhileStill(Freezer::Reason reason, bool has_processes, absl::FunctionRef<absl::Status()> use) {
  if (!IsMachine(spec_) && !(has_processes && can_pause_)) {
    if (has_processes) enclosure_->Kill();
    return use();
  }
  RETURN_IF_ERROR(freezer_.Set(reason, true));
  absl::Status status = freezer_.AwaitFrozen(MonotonicNow() + kFreezeAllowance);
  if (status.ok() && has_processes && reason == Freezer::kRecording) FaultPoint("node-exec-frozen");
  if (status.ok()) status = use();
  status.Update(freezer_.Set(reason, false));
  return status;
}

absl::StatusOr<std::string> Sandbox::Snapshot(const std::string& name) {
  if (!has_layer_)
    return absl::UnavailableError("the node has restarted, and gets the sandbox's files once it is awake and idle");
  const auto store_layer = [this] { return enclosure_->StoreLayer(*platform_.images, spec_.limits().disk_bytes()); };
  absl::StatusOr<std::string> id;
  RETURN_IF_ERROR(AsSnapshotFailure(WhileStill(Freezer::kSnapshot, /*has_processes=*/true, [&] {
    return (id = StoreSnapshot(*platform_.images, image_, name, store_layer)).status();
  })));
  return id;
}

absl::StatusOr<std::string> Sandbox::SnapshotWithMemory() {
  absl::StatusOr<std::string> id;
  RETURN_IF_ERROR(AsSnapshotFailure(WhileStill(Freezer::kSnapshot, /*has_processes=*/false, [&] {
    return (id = enclosure_->StoreWithMemory(platform_.blobs)).status();
  })));
  return id;
}

proto::SandboxState Sandbox::Describe() const {
  proto::SandboxState state;
  enclosure_->Describe(state);
  *state.mutable_spec() = spec_;
  *state.mutable_root() = image_;
  state.mutable_environment()->Add(environment_.begin(), environment_.end());
  return state;
}

proto::SandboxState Sandbox::Progress() const {
  proto::SandboxState state;
  state.set_baseline(recorder_.Save().SerializeAsString());
  state.set_out_of_memory_kills(out_of_memory_kills_);
  state.set_crashed(crashed_);
  state.set_reads_checked_unix_nanos(absl::ToUnixNanos(root_.checked()));
  return state;
}

absl::StatusOr<std::unique_ptr<Sandbox>> Sandbox::Adopt(const Platform& platform, const proto::SandboxState& state,
                                                        Lease lease, const SandboxFiles& files,
                                                        std::function<bool()> cancelled) {
  proto::LayerBaseline baseline;
  if (!baseline.ParseFromString(state.baseline())) return absl::DataLossError("its baseline is damaged");
  Origin origin{platform, files, state.spec(), state.root()};
  origin.lease = std::make_unique<Lease>(std::move(lease));
  ASSIGN_OR_RETURN(origin.root, Root::Acquire(platform, state.root()));
  origin.root.DistrustSince(absl::FromUnixNanos(state.reads_checked_unix_nanos()));
  ASSIGN_OR_RETURN(std::unique_ptr<Enclosure> enclosure, origin.Adopt(state));
  if (platform.gate != nullptr) origin.pass = platform.gate->Readmit();
  std::unique_ptr<Sandbox> sandbox(new Sandbox(std::move(origin), std::move(enclosure), std::move(cancelled)));
  sandbox->has_layer_ = IsMachine(state.spec());
  sandbox->recorder_.Restore(baseline);
  sandbox->environment_.assign(state.environment().begin(), state.environment().end());
  sandbox->out_of_memory_kills_ = state.out_of_memory_kills();

  sandbox->crashed_ = state.crashed();
  if (sandbox->enclosure_->was_dead_when_adopted()) {
    if (!sandbox->crashed_ && !sandbox->enclosure_->EndedByAgent()) return absl::NotFoundError("its guest has ended");
    sandbox->link_.set_state(kClosed);
    return sandbox;
  }
  if (state.spec().has_network()) RETURN_IF_ERROR(sandbox->enclosure_->SetNetwork(state.spec().network()));
  absl::Duration& busy_for = sandbox->attaching_for_.emplace();
  for (int call = state.calls_finished(); call < state.calls_size(); ++call) {
    busy_for += absl::Milliseconds(state.calls(call).timeout_millis());
  }
  return sandbox;
}

void Sandbox::AwaitAttachment() {
  if (!attaching_for_) return;
  link_.Allow(*std::exchange(attaching_for_, std::nullopt));
  std::optional<wire::Frame> reply = link_.Receive();
  if (!reply) return;
  const Enclosure::Attachment attachment = enclosure_->TakeAttachment(*std::move(reply));
  if (attachment == Enclosure::Attachment::kGood) {
    has_layer_ = true;
  } else {
    link_.set_state(attachment == Enclosure::Attachment::kForged ? kGarbled : kClosed);
  }
}

absl::Status Sandbox::SendFiles(const google::protobuf::RepeatedPtrField<proto::FileChange>& files, int64_t call) {
  int64_t part = 0;
  constexpr size_t kChunkBytes = 256 << 10;  // The guest's memory counts against the sandbox's limit.
  for (const proto::FileChange& file : files) {
    ASSIGN_OR_RETURN(const std::string blob,
                     file.blob().empty() ? std::string() : ReadBlob(platform_.blobs, file.blob()));
    std::string_view rest = file.blob().empty() ? file.content() : blob;
    do {
      guest::ChangeFile change = ToChangeFile(file);
      change.content = rest.substr(0, kChunkBytes);
      rest.remove_prefix(change.content.size());
      change.continued = !rest.empty();
      change.call = call;
      change.part = part++;
      link_.Send(std::move(change));
    } while (!rest.empty());
  }
  return absl::OkStatus();
}

absl::Status Sandbox::SetBaseline() {
  link_.Send(guest::Sync{});
  const std::optional<wire::Frame> reply = link_.Receive();
  RETURN_IF_ERROR(WithContext(root_.CheckReads(), "the image store failed while the sandbox's files were written"));
  const std::optional<guest::Done> done = reply ? reply->As<guest::Done>() : std::nullopt;
  if (!done) {
    ASSIGN_OR_RETURN(const proto::ExecResult crash, ExplainSilence());
    if (crash.out_of_memory()) return BadInput("the sandbox's files exceed its memory limit");
    return absl::InternalError("a new sandbox did not answer");
  }
  if (!done->error.empty()) return BadInput(done->error);
  return AsOurFailure(WhileStill(Freezer::kRecording, /*has_processes=*/false, [this] {
    ASSIGN_OR_RETURN(const std::unique_ptr<LayerFolder> layer, enclosure_->OpenLayer());
    return layer == nullptr ? absl::InternalError("a new sandbox has ended") : recorder_.SetBaseline(*layer);
  }));
}

bool Sandbox::TakeOutOfMemory() {
  const int64_t before = std::exchange(out_of_memory_kills_, enclosure_->OutOfMemoryKills());
  return out_of_memory_kills_ > before;
}

// A guest that is late or talks nonsense has been starved or taken over by the agent.
absl::StatusOr<proto::ExecResult> Sandbox::ExplainSilence() {
  const bool is_agents_doing = link_.state() != kClosed || enclosure_->EndedByAgent();
  enclosure_->Kill();
  link_.CheckCancelled();
  if (link_.state() == kCancelled) return absl::CancelledError("the call was cancelled");
  proto::ExecResult result;
  result.set_out_of_memory(TakeOutOfMemory());
  crashed_ |= is_agents_doing;
  if (!crashed_) return absl::NotFoundError("the sandbox was killed from outside");
  result.set_exit_code(kKilledExitCode);
  result.set_output("baton: the sandbox has crashed\n");
  result.set_timed_out(link_.state() == kOverdue);
  result.set_environment_crashed(true);
  link_.set_state(kClosed);
  return result;
}

absl::StatusOr<proto::ExecResult> Sandbox::ToResult(const std::optional<wire::Frame>& reply,
                                                    const guest::RunScript& request) {
  RETURN_IF_ERROR(WithContext(root_.CheckReads(), "the image store failed during the command"));
  std::optional<guest::Outcome> outcome = reply ? reply->As<guest::Outcome>() : std::nullopt;
  std::optional<proto::Evidence> evidence = outcome ? ToEvidence(outcome->observations) : std::nullopt;
  if (reply && !(evidence && IsPlausible(*outcome, request))) link_.set_state(kGarbled);
  if (link_.state() != kOpen) return ExplainSilence();
  proto::ExecResult result;
  result.set_exit_code(static_cast<int32_t>(outcome->exit_code));
  result.set_output(std::move(outcome->output));
  result.set_omitted_bytes(outcome->omitted_bytes);
  const absl::Duration longest = absl::Milliseconds(request.timeout_millis) + GuestLink::kGrace;
  result.set_seconds(absl::ToDoubleSeconds(std::min(absl::Nanoseconds(outcome->nanos), longest)));
  result.set_timed_out(outcome->timed_out);
  result.set_out_of_memory(TakeOutOfMemory());
  result.set_environment_crashed(outcome->crashed);
  result.set_background_processes(outcome->background);
  if (spec_.has_watch() && request.report_changes) *result.mutable_evidence() = *std::move(evidence);
  if (result.has_evidence()) enclosure_->Amend(*result.mutable_evidence());
  if (request.harness != guest::RunScript::Harness::kNone) *result.mutable_harness() = TakeHarnessState(*outcome);
  if (outcome->shell_changed) {
    result.mutable_shell()->set_folder(std::move(outcome->folder));
    result.mutable_shell()->set_variables(std::move(outcome->variables));
  }
  for (size_t i = 0; i < outcome->file_paths.size(); ++i) {
    (*result.mutable_read_files())[outcome->file_paths[i]] = std::move(outcome->file_contents[i]);
  }
  return result;
}

absl::Status Sandbox::RecordChanges(proto::ExecResult& result) {
  bool is_lost = false;
  const absl::Status status = WhileStill(Freezer::kRecording, result.background_processes(), [&] {
    ASSIGN_OR_RETURN(const std::unique_ptr<LayerFolder> layer, enclosure_->OpenLayer());
    is_lost = layer == nullptr;
    return is_lost ? absl::OkStatus() : recorder_.Record(*layer, result);
  });
  RETURN_IF_ERROR(AsOurFailure(WithContext(status, "cannot record file changes")));
  if (is_lost && !crashed_) {
    link_.set_state(kClosed);
    ASSIGN_OR_RETURN(proto::ExecResult crash, ExplainSilence());
    if (result.has_evidence()) *crash.mutable_evidence() = result.evidence();
    result = std::move(crash);
  }
  if (!spec_.disk().empty()) result.add_unrecorded_paths("/");  // Only /workspace is on the data disk.
  return absl::OkStatus();
}

absl::StatusOr<proto::ExecResult> Sandbox::Exec(const proto::Command& command, int64_t call) {
  const absl::Duration start = lease_->ReadClock();
  AwaitAttachment();
  if (const auto& folders = command.guarded_folders(); !folders.empty())
    link_.Send(guest::GuardFolders{call, {folders.begin(), folders.end()}});
  RETURN_IF_ERROR(SendFiles(command.files(), call));
  guest::RunScript request = ToRunScript(command, environment_);
  request.call = call;
  link_.Send(request);
  FaultPoint("node-exec-sent");
  link_.Allow(absl::Milliseconds(request.timeout_millis));
  ASSIGN_OR_RETURN(proto::ExecResult result, ToResult(link_.Receive(), request));
  FaultPoint("node-exec-finished");
  if (command.record_changes()) RETURN_IF_ERROR(RecordChanges(result));
  if (crashed_) result.set_seconds(absl::ToDoubleSeconds(lease_->ReadClock() - start));
  if (crashed_ && command.record_changes() && spec_.has_watch() && !result.has_evidence()) {
    enclosure_->Amend(*result.mutable_evidence());
    result.mutable_evidence()->add_gaps("The sandbox crashed, and its evidence was lost.");
  }
  return result;
}

absl::StatusOr<proto::ExecResult> Sandbox::Run(std::vector<std::string> argv, absl::Duration timeout,
                                               absl::FunctionRef<absl::Status(const guest::Output&)> on_output) {
  if (argv.empty() || argv.size() > wire::kMaxListSize)
    return BadInput("a command has 1 to ", wire::kMaxListSize, " words");
  timeout = std::min(timeout, absl::Hours(24 * 365 * 100));
  link_.Send(guest::RunProgram{std::move(argv), absl::ToInt64Milliseconds(absl::Ceil(timeout, absl::Milliseconds(1)))});
  link_.Allow(timeout);
  while (true) {
    const std::optional<wire::Frame> frame = link_.Receive();
    const std::optional<guest::Output> output = frame ? frame->As<guest::Output>() : std::nullopt;
    if (!output) return ToResult(frame, {});
    RETURN_IF_ERROR(on_output(*output));
    link_.CheckCancelled();
  }
}

}  // namespace baton::sandbox
