#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/ledger.pb.h"

namespace baton {

// Where a rollout's wall time went, queues included. The wait before an event counts for the part that produced it.
struct PhaseTimes {
  double sampling_seconds = 0;
  double sandbox_seconds = 0;
  double verifier_seconds = 0;  // With the audit's review.
  int64_t start_millis = 0;     // Since 1970.
  int64_t end_millis = 0;       // Of its verdict, or its latest event so far.

  double seconds() const { return sampling_seconds + sandbox_seconds + verifier_seconds; }

  void Add(const proto::RolloutEvent& event) {
    if (event.unix_millis() == 0 || event.has_settled()) return;
    if (start_millis == 0) start_millis = end_millis = event.unix_millis();
    const double waited = static_cast<double>(std::max<int64_t>(event.unix_millis() - end_millis, 0)) / 1000;
    (event.has_reply() ? sampling_seconds : event.has_verdict() ? verifier_seconds : sandbox_seconds) += waited;
    end_millis = event.unix_millis();
  }
};

}  // namespace baton
