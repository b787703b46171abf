// One sandbox: its enclosure, the conversation with its guest, and the record of its files.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/node_state.pb.h"
#include "proto/sandbox.pb.h"
#include "sandbox/change_recorder.h"
#include "sandbox/enclosure.h"
#include "sandbox/freezer.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest_link.h"
#include "sandbox/lease.h"
#include "sandbox/origin.h"
#include "sandbox/platform.h"
#include "sandbox/root.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {

// Whatever a command does ends in an ExecResult. After any error but InvalidArgument the sandbox is of no more use:
//   Cancelled: `cancelled` said so.
//   ResourceExhausted: the machine has no room for it.
//   NotFound: something outside the sandbox killed it.
//   DataLoss: a blob is missing or damaged.
//   Internal: any other failure of ours.
// Not thread-safe, but for the group of methods that says so.
class Sandbox {
 public:
  // `cancelled` is asked ten times a second while a call waits. With `files`, the sandbox can be paused and adopted.
  // Without, it ends with this process, and recording a container's changes ends its processes.
  static absl::StatusOr<std::unique_ptr<Sandbox>> Create(const Platform& platform, const proto::SandboxSpec& spec,
                                                         std::function<bool()> cancelled,
                                                         const SandboxFiles& files = {});

  // `state` is what Describe and Progress gave an earlier process, with the calls that it began and the present
  // network.
  static absl::StatusOr<std::unique_ptr<Sandbox>> Adopt(const Platform& platform, const proto::SandboxState& state,
                                                        Lease lease, const SandboxFiles& files,
                                                        std::function<bool()> cancelled);

  // What never changes, and what a command may change.
  proto::SandboxState Describe() const;
  proto::SandboxState Progress() const;

  // Waits until the spec's files are written (InvalidArgument if they cannot be), and makes them the point from which
  // changes are recorded. Without this call, the first command reports a failure to write them as a crash.
  absl::Status SetBaseline();

  // `command` has passed CheckCommand. Calls count from 1, and the last one's number joins it and runs nothing.
  absl::StatusOr<proto::ExecResult> Exec(const proto::Command& command, int64_t call = 1);

  // Runs a program without a shell, handing over all of its output as it comes. The result's own output is set only if
  // the program could not start.
  absl::StatusOr<proto::ExecResult> Run(std::vector<std::string> argv, absl::Duration timeout,
                                        absl::FunctionRef<absl::Status(const guest::Output&)> on_output);

  // For an adopted sandbox: waits until the guest has handed over the writable layer. Exec does this itself.
  void AwaitAttachment();

  // Thread-safe, also during a command.
  const proto::SandboxSpec& spec() const { return spec_; }  // As ResolveSpec gives it.
  // A new non-blocking connection to the guest of a sandbox that has `files`. Invalid if the guest has ended.
  absl::StatusOr<UniqueFd> Dial() const { return enclosure_->Dial(); }
  // `rules` have passed CheckNetwork.
  absl::Status SetNetwork(const proto::Network& rules);
  // One at a time. Returns the image's id; see proto::SnapshotRequest. Errors leave the sandbox usable. Without
  // `files`, this ends a container's processes.
  absl::StatusOr<std::string> Snapshot(const std::string& name);
  // The same for proto::SnapshotReply.memory, between commands.
  absl::StatusOr<std::string> SnapshotWithMemory();
  absl::Status CheckReadsSince(absl::Time since) const { return root_.CheckReadsSince(since); }
  int connection_losses() const { return enclosure_->connection_losses(); }
  const Lease& lease() const { return *lease_; }
  Freezer& freezer() { return freezer_; }
  void ReclaimMemory() const { enclosure_->ReclaimMemory(); }
  void StartKilling() const { enclosure_->StartKilling(); }

 private:
  Sandbox(Origin origin, std::unique_ptr<Enclosure> enclosure, std::function<bool()> cancelled);

  static absl::StatusOr<std::unique_ptr<Sandbox>> Start(const Platform& platform, const proto::SandboxSpec& spec,
                                                        const proto::SavedMachine* original,
                                                        std::function<bool()> cancelled, const SandboxFiles& files);

  // Calls `use` while nothing changes the sandbox's files.
  absl::Status WhileStill(Freezer::Reason reason, bool has_processes, absl::FunctionRef<absl::Status()> use);
  absl::Status SendFiles(const google::protobuf::RepeatedPtrField<proto::FileChange>& files, int64_t call);
  absl::StatusOr<proto::ExecResult> ToResult(const std::optional<wire::Frame>& reply, const guest::RunScript& request);
  absl::StatusOr<proto::ExecResult> ExplainSilence();
  bool TakeOutOfMemory();
  absl::Status RecordChanges(proto::ExecResult& result);

  const Platform& platform_;
  const std::shared_ptr<void> pass_;  // From the platform's gate.
  const proto::SandboxSpec spec_;
  const proto::Image image_;
  Root root_;
  const std::unique_ptr<const Lease> lease_;
  const std::unique_ptr<Enclosure> enclosure_;
  std::atomic<bool> has_layer_ = true;
  Freezer freezer_;
  GuestLink link_;

  ChangeRecorder recorder_;
  const bool can_pause_;
  std::vector<std::string> environment_;

  bool crashed_ = false;
  int64_t out_of_memory_kills_ = 0;

  // From adoption until the guest's answer to it has been read: the limits of the commands that may still be running.
  std::optional<absl::Duration> attaching_for_;
};

}  // namespace baton::sandbox
