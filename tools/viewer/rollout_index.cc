#include "tools/viewer/rollout_index.h"

#include <algorithm>

#include "base/clock.h"

namespace baton::viewer {
namespace {

IndexRow RowOf(const Rollout& rollout) {
  IndexRow row{.task = rollout.dispatched.task(),
               .step = StepOf(rollout),
               .reward = rollout.reward(),
               .seconds = rollout.times.seconds(),
               .sampled_tokens = rollout.SampledTokens(),
               .end_reason = rollout.verdict ? rollout.end_reason() : proto::RUNNING,
               .held_out = rollout.dispatched.held_out()};
  if (rollout.verdict && rollout.verdict->has_review()) {
    const proto::Review& review = rollout.verdict->review();
    row.audit_score = review.score();
    row.audit_kinds.assign(review.kinds().begin(), review.kinds().end());
  }
  return row;
}

}  // namespace

int64_t StepOf(const Rollout& rollout) {
  if (rollout.settled && rollout.settled->has_trained_at_step()) return rollout.settled->trained_at_step();
  return std::max<int64_t>(rollout.dispatched.step(), 0) + (rollout.dispatched.held_out() ? 0 : 1);
}

IndexRow RolloutIndex::Row(const Snapshot& snapshot, uint64_t id) {
  {
    const absl::MutexLock lock(mutex_);
    if (entries_.size() < snapshot.rollouts()) entries_.resize(snapshot.rollouts());
    if (entries_[id].IsCurrent(snapshot)) return entries_[id].row;
  }
  const absl::StatusOr<Rollout> rollout = ReadRollout(*snapshot.ledger, id);
  const IndexRow row = rollout.ok() ? RowOf(*rollout) : IndexRow();
  const absl::MutexLock lock(mutex_);
  entries_[id] = {.row = row, .commit = snapshot.commit, .is_final = rollout.ok() && rollout->settled};
  if (!row.audit_kinds.empty()) {
    for (const auto& finding : rollout->verdict->review().findings()) {
      descriptions_.try_emplace(finding.kind(), finding.description());
    }
  }
  return row;
}

uint64_t RolloutIndex::Fill(const Snapshot& snapshot, absl::Time deadline) {
  std::vector<uint64_t> unread;
  std::vector<uint64_t> outdated;
  {
    const absl::MutexLock lock(mutex_);
    if (entries_.size() < snapshot.rollouts()) entries_.resize(snapshot.rollouts());
    for (uint64_t id = 0; id < snapshot.rollouts(); ++id) {
      if (!entries_[id].IsCurrent(snapshot)) (entries_[id].commit ? outdated : unread).push_back(id);
    }
  }
  uint64_t known = snapshot.rollouts() - unread.size();
  for (const uint64_t id : unread) {
    Row(snapshot, id);
    ++known;
    if (MonotonicNow() > deadline) return known;
  }
  for (size_t i = 0; i < outdated.size() && MonotonicNow() < deadline; ++i) Row(snapshot, outdated[i]);
  return known;
}

void RolloutIndex::ForEachKnown(absl::FunctionRef<void(uint64_t, const IndexRow&)> visit) {
  const absl::MutexLock lock(mutex_);
  for (uint64_t id = 0; id < entries_.size(); ++id) {
    if (entries_[id].commit) visit(id, entries_[id].row);
  }
}

std::string RolloutIndex::TaskId(const Snapshot& snapshot, int64_t task) {
  const absl::MutexLock lock(mutex_);
  const auto [entry, is_new] = task_ids_.try_emplace(task);
  if (is_new) entry->second = snapshot.ledger->ReadTask(task).value_or(proto::RunTask()).task().id();
  return entry->second;
}

std::string RolloutIndex::DescribeKind(const std::string& kind) {
  const absl::MutexLock lock(mutex_);
  return descriptions_[kind];
}

}  // namespace baton::viewer
