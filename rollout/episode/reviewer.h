// What a job asks of the audit.
#pragma once

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"

namespace baton {

// Thread-safe.
class Reviewer {
 public:
  virtual ~Reviewer() = default;

  // `rollout` has the verifier's reward. May block on sandboxes. An error is the platform's failure.
  virtual absl::StatusOr<proto::Review> Review(const proto::Task& task, const Rollout& rollout) = 0;

  // Makes the reviews in progress, and later ones, return soon.
  virtual void Cancel() = 0;
};

}  // namespace baton
