#include "rollout/coordinator/leases.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace baton {
namespace {

constexpr int kHeartbeatsPerLease = 4;

absl::Status Ended(uint64_t epoch) {
  return absl::FailedPreconditionError(absl::StrCat("lease ", epoch, " has ended"));
}

}  // namespace

void Leases::Grant(uint64_t epoch, proto::JoinRequest worker, absl::Time now) {
  leases_[epoch] = {.worker = std::move(worker), .last_heard = now, .last_work = now};
}

void Leases::End(uint64_t epoch) {
  const auto ended = leases_.extract(epoch);
  if (!ended.empty() && ended.mapped().heartbeat) ended.mapped().heartbeat(Ended(epoch));
}

absl::Status Leases::OnWork(uint64_t epoch, absl::Time now) {
  const auto found = leases_.find(epoch);
  if (found == leases_.end()) return Ended(epoch);
  found->second.last_heard = found->second.last_work = now;
  return absl::OkStatus();
}

void Leases::OnHeartbeat(uint64_t epoch, OnReply on_reply, absl::Time now) {
  const auto found = leases_.find(epoch);
  if (found == leases_.end()) return on_reply(Ended(epoch));
  found->second.heartbeat = std::move(on_reply);
  found->second.heartbeat_since = now;
}

void Leases::GiveNotice() {
  for (auto& [epoch, lease] : leases_) lease.notice_due = true;
}

void Leases::Shorten(absl::Time now) {
  for (auto& [epoch, lease] : leases_) lease.last_heard = now;
  time_to_live_ = std::min(time_to_live_, absl::Seconds(2));
}

std::vector<Leases::Lapse> Leases::Advance(absl::FunctionRef<bool(uint64_t)> is_idle, absl::Time now) {
  std::vector<Lapse> lapses;
  for (auto& [epoch, lease] : leases_) {
    if (is_idle(epoch)) lease.last_work = now;
    if (lease.heartbeat) {
      // The wait is ours, not the worker's.
      lease.last_heard = now;
      proto::HeartbeatReply reply;
      reply.set_preempted(lease.notice_due && !std::exchange(lease.has_notice, true));
      if (reply.preempted() || now - lease.heartbeat_since >= time_to_live_ / kHeartbeatsPerLease) {
        std::exchange(lease.heartbeat, nullptr)(reply);
      }
    }
    if (now - lease.last_heard >= time_to_live_) {
      lapses.push_back({epoch, "stopped answering"});
    } else if (now - lease.last_work >= longest_stall_) {
      lapses.push_back({epoch, "made no progress within worker.stall_seconds"});
    }
  }
  return lapses;
}

bool Leases::Any(absl::FunctionRef<bool(const proto::JoinRequest&)> matches) const {
  return std::ranges::any_of(leases_, [&](const auto& entry) { return matches(entry.second.worker); });
}

}  // namespace baton
