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
#include "proto/sandbox.pb.h"
#include "sandbox/change_recorder.h"
#include "sandbox/container/host.h"
#include "sandbox/guest/protocol.h"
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
// Not thread-safe.
class Sandbox {
 public:
  // `cancelled` is asked ten times a second while a call waits.
  static absl::StatusOr<std::unique_ptr<Sandbox>> Create(const Platform& platform, const proto::SandboxSpec& spec,
                                                         std::function<bool()> cancelled);

  // Waits until the spec's files are written (InvalidArgument if they cannot be), and makes them the point from which
  // changes are recorded. Without this call, the first command reports a failure to write them as a crash.
  absl::Status SetBaseline();

  // `command` has passed CheckCommand.
  absl::StatusOr<proto::ExecResult> Exec(const proto::Command& command);

  // Runs a program without a shell, handing over all of its output as it comes. The result's own output is set only if
  // the program could not start.
  absl::StatusOr<proto::ExecResult> Run(std::vector<std::string> argv, absl::Duration timeout,
                                        absl::FunctionRef<absl::Status(const guest::Output&)> on_output);

 private:
  Sandbox(std::unique_ptr<container::Container> container, const BlobStore& blobs, int64_t disk_bytes,
          std::function<bool()> cancelled);

  // These fail silently, and all do once one has: see ExplainSilence.
  template <typename Request>
  void Send(Request request);
  std::optional<wire::Frame> Receive();
  bool AwaitGuest(int fd, short events);

  absl::Status SendFiles(const google::protobuf::RepeatedPtrField<proto::FileChange>& files);
  absl::StatusOr<proto::ExecResult> ToResult(const std::optional<wire::Frame>& reply, const guest::RunScript& request);
  absl::StatusOr<proto::ExecResult> ExplainSilence();
  bool TakeOutOfMemory();
  absl::Status SetFrozen(bool frozen);
  absl::Status RecordChanges(proto::ExecResult& result);

  std::unique_ptr<container::Container> container_;
  const BlobStore& blobs_;
  ChangeRecorder recorder_;
  std::function<bool()> cancelled_;
  std::vector<std::string> environment_;
  absl::Duration patience_;  // How long the guest may keep us waiting.
  enum class Link { kOpen, kClosed, kGarbled, kOverdue, kCancelled } link_ = Link::kOpen;
  bool crashed_ = false;
  int64_t out_of_memory_kills_ = 0;
};

}  // namespace baton::sandbox
