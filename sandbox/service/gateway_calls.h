// A job's calls to its node, put in a gateway's terms.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "sandbox/service/errand.h"
#include "sandbox/service/placed_ids.h"

namespace baton::sandbox {

// The methods of proto::SandboxNode, with the job's own ids. Thread-safe.
class GatewayCalls {
 public:
  explicit GatewayCalls(std::unique_ptr<PlacedIds> ids);

  absl::Status Create(Errand& errand, const proto::CreateSandboxRequest& request, proto::CreateSandboxReply& reply);
  absl::Status Exec(Errand& errand, const proto::ExecRequest& request, proto::ExecResult& reply);
  absl::Status Destroy(Errand& errand, const proto::SandboxRef& request, proto::DestroySandboxReply& reply);
  static absl::Status RunOnce(Errand& errand, const proto::RunOnceRequest& request, proto::ExecResult& reply);
  absl::Status Pause(Errand& errand, const proto::PauseRequest& request, proto::PauseReply& reply);
  absl::Status Claim(Errand& errand, const proto::ClaimRequest& request, proto::ClaimReply& reply);
  absl::Status Snapshot(Errand& errand, const proto::SnapshotRequest& request, proto::SnapshotReply& reply);
  absl::Status Update(Errand& errand, const proto::UpdateSandboxRequest& request, proto::SandboxInfo& reply);
  absl::Status List(Errand& errand, const proto::ListSandboxesRequest& request, proto::ListSandboxesReply& reply);

  // Destroys the sandboxes that the job has given up, such as those of a node that has come back: every minute,
  // and more often after a loss. For one thread.
  void SweepIfDue(const Upstream& upstream, uint64_t epoch);

 private:
  template <typename Request, typename Reply>
  absl::Status CallSandbox(Errand& errand, Method<NodeStub, Request, Reply> method, Request request, Reply& reply);
  void ExpectStrays();

  const std::unique_ptr<PlacedIds> ids_;
  absl::Mutex mutex_;
  absl::Duration sweep_interval_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_sweep_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::sandbox
