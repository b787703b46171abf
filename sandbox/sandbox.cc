#include "sandbox/sandbox.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/clock.h"
#include "base/fault_point.h"
#include "base/status.h"
#include "sandbox/container/guest_socket.h"
#include "sandbox/container/reclaim.h"
#include "sandbox/evidence.h"
#include "sandbox/harness.h"
#include "sandbox/requests.h"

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
  return absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status) ? status : AsOurFailure(status);
}

absl::StatusOr<std::string> ReadBlob(const BlobStore& blobs, const std::string& id) {
  absl::StatusOr<std::string> blob = WithContext(blobs.Get(id), "cannot read a blob");
  if (blob.ok()) return blob;
  const absl::Status& status = blob.status();
  const bool lost = absl::IsNotFound(status) || absl::IsDataLoss(status) || absl::IsInvalidArgument(status);
  return lost ? absl::DataLossError(status.message()) : AsOurFailure(status);
}

}  // namespace

Sandbox::Sandbox(Origin origin, std::unique_ptr<container::Container> container, Lease lease,
                 const std::filesystem::path& socket, std::function<bool()> cancelled)
    : platform_(origin.platform),
      pass_(std::move(origin.pass)),
      spec_(std::move(origin.spec)),
      image_(std::move(origin.image)),
      root_(std::move(origin.root)),
      socket_(socket),
      container_(std::move(container)),
      lease_(std::move(lease)),
      freezer_(container_->cgroup(), lease_, socket),
      link_(container_->guest(), freezer_, std::move(cancelled)),
      recorder_(spec_.limits().disk_bytes(), platform_.blobs),
      can_pause_(!socket.empty()) {}

absl::StatusOr<std::unique_ptr<Sandbox>> Sandbox::Create(const Platform& platform, const proto::SandboxSpec& spec,
                                                         std::function<bool()> cancelled, const SandboxFiles& files) {
  const bool is_kept = !files.socket.empty();
  Origin origin{platform};
  ASSIGN_OR_RETURN(origin.spec, ResolveSpec(spec));
  if (platform.gate != nullptr) {
    ASSIGN_OR_RETURN(origin.pass, platform.gate->Admit(spec, origin.spec));
  }
  ASSIGN_OR_RETURN(origin.image, FindRoot(platform, spec));
  // A verifier may use half of the reserve, since its verdict is what frees the agent's sandbox.
  RETURN_IF_ERROR(CheckMemoryPressure(is_kept ? platform.reserve_bytes : platform.reserve_bytes / 2));
  ASSIGN_OR_RETURN(origin.root, WithContext(Root::Acquire(platform, origin.image), "cannot start a sandbox"));
  container::Blueprint blueprint = ToBlueprint(origin.spec);
  blueprint.layers = origin.root.folders();
  blueprint.with_freezer = is_kept;
  absl::StatusOr<Lease> lease = Lease::Create(files.lease);
  if (!lease.ok()) return CannotStart(lease.status());
  auto container = spec.backend() == "fncall" ? platform.warm->Take(blueprint, std::make_shared<Root>(origin.root))
                                              : platform.host->Start(blueprint);
  if (!container.ok()) return CannotStart(container.status());
  FaultPoint("node-create-spawned");
  std::unique_ptr<Sandbox> sandbox(
      new Sandbox(std::move(origin), *std::move(container), *std::move(lease), files.socket, std::move(cancelled)));
  if (spec.has_network() && !is_kept) sandbox->socket_ = sandbox->socket_folder_.emplace().path() / "socket";
  RETURN_IF_ERROR(AsOurFailure(sandbox->Configure(ToConfigure(spec, sandbox->image_))));
  if (spec.has_network()) RETURN_IF_ERROR(CannotStart(sandbox->OpenNetwork(spec.network())));
  RETURN_IF_ERROR(sandbox->SendFiles(spec.files(), 0));
  return sandbox;
}

absl::Status Sandbox::OpenNetwork(const proto::Network& rules) {
  ASSIGN_OR_RETURN(network_,
                   platform_.relay->Open(rules, [socket = socket_] { return container::ConnectToGuest(socket); }));
  return absl::OkStatus();
}

absl::Status Sandbox::SetNetwork(const proto::Network& rules) {
  if (!spec_.has_network()) return BadInput("the sandbox was created without a network, and cannot be given one");
  return network_ == nullptr ? absl::OkStatus() : AsOurFailure(network_->SetRules(rules));  // Null if it has crashed.
}

absl::StatusOr<UniqueFd> Sandbox::Dial() const { return container::ConnectToGuest(socket_); }

absl::StatusOr<std::string> Sandbox::Snapshot(const std::string& name) {
  if (!has_layer_)
    return absl::UnavailableError("the node has restarted, and gets the sandbox's files once it is awake and idle");
  if (!can_pause_) container_->Kill();
  if (can_pause_) RETURN_IF_ERROR(freezer_.Set(Freezer::kSnapshot, true));
  const absl::Cleanup thaw = [this] { freezer_.Set(Freezer::kSnapshot, false).IgnoreError(); };
  if (can_pause_) RETURN_IF_ERROR(freezer_.AwaitFrozen(MonotonicNow() + kFreezeAllowance));
  absl::StatusOr<std::string> id =
      StoreSnapshot(*platform_.images, image_, container_->layer(), spec_.limits().disk_bytes(), name);
  if (id.ok() || absl::IsInvalidArgument(id.status())) return id;
  return AsOurFailure(id.status());
}

absl::Status Sandbox::Configure(guest::Configure setup) {
  const container::Cgroup& cgroup = container_->cgroup();
  setup.has_listener = !socket_.empty();
  setup.has_freezer = cgroup.can_freeze();
  ASSIGN_OR_RETURN(const UniqueFd listener, setup.has_listener ? container::ListenForGuest(socket_) : UniqueFd());
  ASSIGN_OR_RETURN(const UniqueFd freezer, setup.has_freezer ? cgroup.OpenFreezerEntrance() : UniqueFd());
  const UniqueFd counters = cgroup.OpenMemoryCounters();
  std::vector<int> fds = {lease_.fd(), listener.get(), freezer.get(), counters.get()};
  std::erase(fds, -1);
  environment_ = setup.environment;

  link_.Send(std::move(setup), fds);
  return absl::OkStatus();
}

proto::SandboxState Sandbox::Describe() const {
  proto::SandboxState state;
  for (int controller = 0; controller < container::kControllerCount; ++controller) {
    const std::optional<container::CgroupFolder>& folder = container_->cgroup().folders()[controller];
    if (!folder) continue;
    proto::SandboxState::Cgroup& cgroup = *state.add_cgroups();
    cgroup.set_controller(controller);
    cgroup.set_path(folder->path.string());
    cgroup.set_v2(folder->v2);
  }
  struct stat layer{};
  ::fstat(container_->layer(), &layer);
  state.set_layer_device(layer.st_dev);
  state.set_layer_inode(layer.st_ino);
  *state.mutable_spec() = spec_;
  *state.mutable_root() = image_;
  state.set_container(container_->identity());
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
                                                        Lease lease, const std::filesystem::path& socket,
                                                        std::function<bool()> cancelled) {
  proto::LayerBaseline baseline;
  if (!baseline.ParseFromString(state.baseline())) return absl::DataLossError("its baseline is damaged");
  container::ControllerFolders folders;
  for (const proto::SandboxState::Cgroup& cgroup : state.cgroups()) {
    if (cgroup.controller() < folders.size()) folders[cgroup.controller()] = {cgroup.path(), cgroup.v2()};
  }
  ASSIGN_OR_RETURN(auto container, platform.host->Adopt(folders, state.container(), socket));
  ASSIGN_OR_RETURN(Root root, Root::Acquire(platform, state.root()));
  root.DistrustSince(absl::FromUnixNanos(state.reads_checked_unix_nanos()));
  const std::shared_ptr<void> pass = platform.gate == nullptr ? nullptr : platform.gate->Readmit();
  std::unique_ptr<Sandbox> sandbox(new Sandbox({platform, state.spec(), state.root(), std::move(root), pass},
                                               std::move(container), std::move(lease), socket, std::move(cancelled)));
  sandbox->has_layer_ = false;
  sandbox->recorder_.Restore(baseline);
  sandbox->environment_.assign(state.environment().begin(), state.environment().end());
  sandbox->out_of_memory_kills_ = state.out_of_memory_kills();

  sandbox->crashed_ = state.crashed();
  if (sandbox->container_->was_dead_when_adopted()) {
    if (!sandbox->crashed_ && !sandbox->GuestRanOutOfMemory()) return absl::NotFoundError("its guest has ended");
    sandbox->link_.set_state(kClosed);
    return sandbox;
  }
  if (state.spec().has_network()) RETURN_IF_ERROR(sandbox->OpenNetwork(state.spec().network()));
  absl::Duration busy_for;
  for (int call = state.calls_finished(); call < state.calls_size(); ++call) {
    busy_for += absl::Milliseconds(state.calls(call).timeout_millis());
  }
  sandbox->attachment_ = {busy_for, state.layer_device(), state.layer_inode()};
  return sandbox;
}

void Sandbox::AwaitAttachment() {
  if (!attachment_) return;
  const Attachment expected = *std::exchange(attachment_, std::nullopt);
  link_.Allow(expected.busy_for);
  std::optional<wire::Frame> reply = link_.Receive();
  if (!reply) return;
  UniqueFd layer = wire::TakeFirst(reply->fds);
  struct stat info{};
  if (::fstat(layer.get(), &info) == 0 && info.st_dev == expected.layer_device && info.st_ino == expected.layer_inode) {
    container_->set_layer(std::move(layer));
    has_layer_ = true;
  } else {
    // The kernel drops a descriptor for which we have no room, and that is not the guest's doing.
    link_.set_state(layer.valid() ? kGarbled : kClosed);
  }
}

void Sandbox::ReclaimMemory() const { container::ReclaimMemory(container_->cgroup()); }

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
  return AsOurFailure(recorder_.SetBaseline(container_->layer()));
}

bool Sandbox::GuestRanOutOfMemory() const { return container_->cgroup().OutOfMemoryKills() > lease_.survived_kills(); }

bool Sandbox::TakeOutOfMemory() {
  const int64_t before = std::exchange(out_of_memory_kills_, container_->cgroup().OutOfMemoryKills());
  return out_of_memory_kills_ > before;
}

// The agent can starve the guest, of time or of memory, but has no other way to end it.
absl::StatusOr<proto::ExecResult> Sandbox::ExplainSilence() {
  container_->Kill();
  link_.CheckCancelled();
  if (link_.state() == kCancelled) return absl::CancelledError("the call was cancelled");
  proto::ExecResult result;
  result.set_out_of_memory(TakeOutOfMemory());
  crashed_ |= link_.state() != kClosed || GuestRanOutOfMemory();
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
  if (result.has_evidence() && network_ != nullptr) network_->Amend(*result.mutable_evidence());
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
  const int layer = container_->layer();
  if (layer < 0) return absl::OkStatus();  // It crashed while no node held its files, and they went with it.
  if (result.background_processes() && !can_pause_) container_->Kill();
  if (!result.background_processes() || !can_pause_) return recorder_.Record(layer, result);
  RETURN_IF_ERROR(freezer_.Set(Freezer::kRecording, true));
  RETURN_IF_ERROR(freezer_.AwaitFrozen(MonotonicNow() + kFreezeAllowance));
  FaultPoint("node-exec-frozen");
  RETURN_IF_ERROR(recorder_.Record(layer, result));
  return freezer_.Set(Freezer::kRecording, false);
}

absl::StatusOr<proto::ExecResult> Sandbox::Exec(const proto::Command& command, int64_t call) {
  const absl::Duration start = lease_.ReadClock();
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
  if (crashed_) result.set_seconds(absl::ToDoubleSeconds(lease_.ReadClock() - start));
  if (command.record_changes()) {
    if (spec_.has_watch() && crashed_)
      result.mutable_evidence()->add_gaps("The sandbox crashed, and its evidence was lost.");
    RETURN_IF_ERROR(AsOurFailure(WithContext(RecordChanges(result), "cannot record file changes")));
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
