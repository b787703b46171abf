// One sandbox: a container, the conversation with its guest, and the record of its files.
#pragma once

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
#include "sandbox/container/host.h"
#include "sandbox/freezer.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest_link.h"
#include "sandbox/lease.h"
#include "sandbox/state_folder.h"
#include "storage/blob_store.h"

namespace baton::sandbox {

// What sandboxes are made from. It must outlive them.
struct Platform {
  std::unique_ptr<container::Host> host;
  std::filesystem::path base_image;
  BlobStore blobs;
};

// Whatever a command does ends in an ExecResult. After any error but InvalidArgument the sandbox is of no more use:
//   Cancelled: `cancelled` said so.
//   NotFound: something outside the sandbox killed it.
//   DataLoss: a blob is missing or damaged.
//   Internal: any other failure of ours.
// Not thread-safe, but for the group of methods that says so.
class Sandbox {
 public:
  // `cancelled` is asked ten times a second while a call waits. With `files`, the sandbox can be paused and adopted.
  // Without, it ends with this process, and recording its changes ends its processes.
  static absl::StatusOr<std::unique_ptr<Sandbox>> Create(const Platform& platform, const proto::SandboxSpec& spec,
                                                         std::function<bool()> cancelled,
                                                         const SandboxFiles& files = {});

  // `state` is what Describe and Progress gave an earlier process, with the calls that it began.
  static absl::StatusOr<std::unique_ptr<Sandbox>> Adopt(const Platform& platform, const proto::SandboxState& state,
                                                        Lease lease, const std::filesystem::path& socket,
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

  // Thread-safe, also during a command.
  const Lease& lease() const { return lease_; }
  Freezer& freezer() { return freezer_; }
  void ReclaimMemory() const;
  void StartKilling() const { container_->StartKilling(); }

 private:
  Sandbox(std::unique_ptr<container::Container> container, Lease lease, const std::filesystem::path& socket,
          const BlobStore& blobs, int64_t disk_bytes, std::function<bool()> cancelled);

  absl::Status Configure(guest::Configure setup, const std::filesystem::path& socket);
  void AwaitAttachment();
  absl::Status SendFiles(const google::protobuf::RepeatedPtrField<proto::FileChange>& files, int64_t call);
  absl::StatusOr<proto::ExecResult> ToResult(const std::optional<wire::Frame>& reply, const guest::RunScript& request);
  absl::StatusOr<proto::ExecResult> ExplainSilence();
  bool GuestRanOutOfMemory() const;
  bool TakeOutOfMemory();
  absl::Status RecordChanges(proto::ExecResult& result);

  std::unique_ptr<container::Container> container_;
  Lease lease_;
  Freezer freezer_;
  GuestLink link_;
  const BlobStore& blobs_;
  ChangeRecorder recorder_;
  const bool can_pause_;
  std::vector<std::string> environment_;
  bool watched_ = false;
  bool crashed_ = false;
  int64_t out_of_memory_kills_ = 0;

  // From adoption until the guest's answer to it has been read.
  struct Attachment {
    absl::Duration busy_for;  // The limits of the commands that may still be running.
    uint64_t layer_device;
    uint64_t layer_inode;
  };
  std::optional<Attachment> attachment_;
};

}  // namespace baton::sandbox
