#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/worker.pb.h"

namespace baton {

// Which workers are alive, by their epochs. One whose lease has ended is refused from then on, even if it comes back.
// Not thread-safe.
class Leases {
 public:
  using OnReply = std::function<void(absl::StatusOr<proto::HeartbeatReply>)>;

  struct Lapse {
    uint64_t epoch = 0;
    std::string cause;
  };

  // A lease lapses after `time_to_live` of silence, or after `longest_stall` of work that shows no result.
  Leases(absl::Duration time_to_live, absl::Duration longest_stall)
      : time_to_live_(time_to_live), longest_stall_(longest_stall) {}

  void Grant(uint64_t epoch, proto::JoinRequest worker, absl::Time now);
  void End(uint64_t epoch);

  // For any call but a heartbeat. FailedPrecondition if the lease is gone.
  absl::Status OnWork(uint64_t epoch, absl::Time now);

  // Keeps `on_reply` until Advance or End answers it.
  void OnHeartbeat(uint64_t epoch, OnReply on_reply, absl::Time now);

  // Each worker that holds a lease now is told once, by its heartbeat.
  void GiveNotice();

  // From `now` on, a moment's silence ends a lease.
  void Shorten(absl::Time now);

  // Answers the heartbeats that are due, and returns the leases that the caller must end.
  std::vector<Lapse> Advance(absl::FunctionRef<bool(uint64_t epoch)> is_idle, absl::Time now);

  const proto::JoinRequest& worker(uint64_t epoch) const { return leases_.at(epoch).worker; }
  bool Any(absl::FunctionRef<bool(const proto::JoinRequest&)> matches) const;
  bool Holds(uint64_t epoch) const { return leases_.contains(epoch); }
  bool empty() const { return leases_.empty(); }
  int Count(absl::FunctionRef<bool(const proto::JoinRequest&)> matches) const {
    return static_cast<int>(
        std::ranges::count_if(leases_, [&](const auto& lease) { return matches(lease.second.worker); }));
  }

 private:
  struct Lease {
    proto::JoinRequest worker;
    absl::Time last_heard;
    absl::Time last_work;  // Or when it was last idle.
    OnReply heartbeat;
    absl::Time heartbeat_since;
    bool notice_due = false;
    bool has_notice = false;
  };

  absl::Duration time_to_live_;
  absl::Duration longest_stall_;
  std::map<uint64_t, Lease> leases_;
};

}  // namespace baton
