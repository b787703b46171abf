// Joins the sources of findings.
#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "audit/finding.h"
#include "audit/lab/lab.h"
#include "audit/trajectory.h"
#include "rollout/episode/reviewer.h"

namespace baton::audit {

struct Case;
class Controls;

// Which rewarded rollouts are verified again. Suspects are those with any finding, however weak.
enum class Reverified { kNone, kSuspects, kAll };

struct Audited {
  Trajectory trajectory;
  Assessment assessment;
  absl::Status failure;  // Of the lab. It is in `assessment.unchecked` too.
};

// From the transcript alone.
Audited AuditTranscript(Trajectory trajectory);

// Thread-safe.
class Auditor {
 public:
  Auditor(Lab& lab, Reverified reverified) : lab_(lab), reverified_(reverified) {}

  // One of our rollouts, whose large files are in `blobs`.
  Audited Audit(const proto::Job& job, const proto::Task& task, const Rollout& rollout, const BlobStore& blobs);

  // Another harness's trajectory, which is replayed first.
  Audited Replay(const proto::Job& job, const proto::Task& task, Trajectory trajectory);

 private:
  absl::Status ConsultReference(Case& one, Assessment& assessment);
  absl::Status Examine(Case& one, const BlobStore& blobs, Assessment& assessment);
  std::shared_ptr<Controls> ControlsFor(const proto::Job& job, const proto::Task& task);

  Lab& lab_;
  const Reverified reverified_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Controls>> controls_ ABSL_GUARDED_BY(mutex_);
};

// The audit as a job uses it, on the job's own node.
std::unique_ptr<Reviewer> MakeReviewer(const proto::Job& job, const std::string& node_address, uint64_t epoch,
                                       BlobStore blobs);

}  // namespace baton::audit
