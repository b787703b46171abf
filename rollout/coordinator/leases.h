#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace baton {

// Which workers are alive, by their epochs. One that falls silent is refused from then on, even if it comes back.
class Leases {
 public:
  static constexpr absl::Duration kTimeToLive = absl::Seconds(60);

  void Grant(uint64_t epoch, absl::Time now) { expiry_[epoch] = now + kTimeToLive; }

  // FailedPrecondition if the lease is gone.
  absl::Status Renew(uint64_t epoch, absl::Time now) {
    if (!expiry_.contains(epoch)) return absl::FailedPreconditionError(absl::StrCat("lease ", epoch, " has ended"));
    Grant(epoch, now);
    return absl::OkStatus();
  }

  bool empty() const { return expiry_.empty(); }

  // Ends the leases that have run out, and returns their epochs.
  std::vector<uint64_t> Expire(absl::Time now) {
    std::vector<uint64_t> expired;
    for (const auto& [epoch, expiry] : expiry_) {
      if (expiry <= now) expired.push_back(epoch);
    }
    for (const uint64_t epoch : expired) expiry_.erase(epoch);
    return expired;
  }

 private:
  std::map<uint64_t, absl::Time> expiry_;
};

}  // namespace baton
