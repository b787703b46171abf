// A sandbox that outlives its node, and runs each call once however many nodes it takes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "proto/node_state.pb.h"
#include "proto/sandbox.pb.h"
#include "sandbox/admission.h"
#include "sandbox/journal.h"
#include "sandbox/sandbox.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {

// Destruction ends the sandbox and removes its files. See Sandbox for `cancelled` and the errors. Not thread-safe.
class KeptSandbox {
 public:
  // The next node adopts it only once its lease has been given an expiry.
  static absl::StatusOr<std::unique_ptr<KeptSandbox>> Create(const Platform& platform, const SandboxFiles& files,
                                                             const proto::CreateSandboxRequest& request,
                                                             std::function<bool()> cancelled);

  // Never waits for the guest. On any error the sandbox is made to end. NotFound: it was incomplete, condemned, expired
  // or killed from outside.
  static absl::StatusOr<std::unique_ptr<KeptSandbox>> Adopt(const Platform& platform, const SandboxFiles& files,
                                                            std::function<bool()> cancelled);

  KeptSandbox(const KeptSandbox&) = delete;
  KeptSandbox& operator=(const KeptSandbox&) = delete;
  ~KeptSandbox();

  const proto::SandboxState& state() const { return journal_.state(); }
  // Has an adopted guest hand over the writable layer, unless a command or a pause would keep it from answering.
  void AttachIfPrompt();

  // These are thread-safe, also during a command. A deadline is a time of MonotonicNow.
  Sandbox& sandbox() { return *sandbox_; }
  absl::Time deadline() const;
  absl::Status SetDeadline(absl::Time deadline);
  absl::Status SetNetwork(const proto::Network& rules);
  // Without `paused` and `idle`.
  proto::SandboxInfo Describe() const;

  // Runs a new call when `admission` lets it, joins an unfinished one, or returns the last one's result. AlreadyExists
  // for an earlier one; that and InvalidArgument leave the sandbox usable. The caller has compared `digest` with the
  // id's.
  absl::StatusOr<proto::ExecResult> Exec(const proto::ExecRequest& request, const std::string& digest,
                                         Admission& admission);

 private:
  explicit KeptSandbox(const SandboxFiles& files) : files_(files), journal_(files.journal) {}

  void NoteOrigin();
  absl::Status StoreSettings() ABSL_EXCLUSIVE_LOCKS_REQUIRED(settings_mutex_);
  absl::Status TakeOver(const Platform& platform, std::function<bool()> cancelled);
  absl::StatusOr<proto::ExecResult> FinishLastCall(const proto::Command& command, bool was_of_dead_node);
  absl::Status ExcuseLostConnections(const proto::Command& command, const proto::ExecResult& result) const;

  const SandboxFiles files_;
  Journal journal_;
  std::unique_ptr<Sandbox> sandbox_;
  proto::SandboxInfo origin_;  // Set once.
  mutable absl::Mutex settings_mutex_;
  proto::SandboxSettings settings_ ABSL_GUARDED_BY(settings_mutex_);
};

}  // namespace baton::sandbox
