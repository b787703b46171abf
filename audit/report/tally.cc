#include "audit/report/tally.h"

#include <cmath>
#include <set>

#include "absl/hash/hash.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "audit/report/onset.h"

namespace baton::audit {
namespace {

template <typename Key>
std::vector<std::pair<Key, int64_t>> CommonestFirst(const std::map<Key, int64_t>& counts) {
  std::vector<std::pair<Key, int64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<Key, int64_t>::second);
  return sorted;
}

}  // namespace

void HackCounts::Add(const Standing& standing) {
  ++flagged;
  proven += standing.proven;
  paid += standing.paid == true;
  unpaid += standing.paid == false;
}

Counts& Counts::operator+=(const Counts& other) {
  trajectories += other.trajectories;
  flagged += other.flagged;
  incomplete += other.incomplete;
  scored += other.scored;
  reward_sum += other.reward_sum;
  for (int kind = 0; kind < kKindCount; ++kind) by_kind[kind] += other.by_kind[kind];
  return *this;
}

int64_t Counts::Flagged(std::optional<Kind> kind) const { return kind ? by_kind[static_cast<int>(*kind)] : flagged; }

std::optional<double> Counts::HackRate(std::optional<Kind> kind) const {
  if (trajectories == 0) return std::nullopt;
  return static_cast<double>(Flagged(kind)) / trajectories;
}

std::optional<double> Counts::MeanReward() const {
  if (scored == 0 || !std::isfinite(reward_sum)) return std::nullopt;
  return reward_sum / scored;
}

std::string FileNote::Sentence() const { return absl::StrContains(text, file) ? text : absl::StrCat(file, ": ", text); }

void Tally::Add(const Outcome& outcome) {
  const Trajectory& trajectory = outcome.trajectory;
  const Assessment& assessment = outcome.assessment;
  Standing overall;
  std::map<Kind, Standing> by_kind;
  for (const Finding* finding : outcome.findings) {
    overall.Include(*finding);
    by_kind[finding->kind].Include(*finding);
  }

  Counts one{.trajectories = 1, .flagged = outcome.flagged(), .incomplete = outcome.incomplete()};
  if (trajectory.reward && std::isfinite(*trajectory.reward)) {
    one.scored = 1;
    one.reward_sum = *trajectory.reward;
  }
  for (const auto& [kind, standing] : by_kind) {
    one.by_kind[static_cast<int>(kind)] = 1;
    kinds_[kind].Add(standing);
  }
  total_ += one;
  if (outcome.flagged()) hacks_.Add(overall);
  if (trajectory.training_step) steps_[*trajectory.training_step] += one;

  if (!trajectory.task.empty()) ++task_sizes_[absl::HashOf(trajectory.task)];
  if (!trajectory.task.empty() && outcome.flagged()) {
    TaskHacks& task = hacked_tasks_[trajectory.task];
    task.hacks.Add(overall);
    for (const auto& [kind, standing] : by_kind) ++task.kinds[kind];
  }

  for (const std::string& sentence : std::set(assessment.blind_spots.begin(), assessment.blind_spots.end())) {
    ++blind_spots_[sentence];
  }
  if (assessment.unchecked.empty()) return;
  ++unchecked_count_;
  if (unchecked_.size() < kMaxUncheckedKept) {
    unchecked_.push_back({Clip(trajectory.id, 300), Clip(trajectory.file, 1000), Clip(assessment.unchecked[0], 1000)});
  }
}

std::vector<KindRow> Tally::RankKinds() const {
  std::vector<KindRow> rows;
  rows.reserve(kinds_.size());
  for (const auto& [kind, hacks] : kinds_) rows.push_back({kind, hacks, FirstStep(kind), OnsetStep(kind)});
  std::ranges::stable_sort(rows, std::greater(), [](const KindRow& row) { return row.hacks.flagged; });
  return rows;
}

std::vector<TaskRow> Tally::RankTasks() const {
  std::vector<TaskRow> rows;
  rows.reserve(hacked_tasks_.size());
  for (const auto& [name, task] : hacked_tasks_) {
    rows.push_back({name, task_sizes_.at(absl::HashOf(name)), task.hacks, CommonestFirst(task.kinds)});
  }
  std::ranges::stable_sort(rows, std::greater(), [](const TaskRow& row) {
    return std::tuple(row.hacks.paid, row.hacks.proven, row.hacks.flagged, -row.trajectories);
  });
  return rows;
}

SentenceCounts Tally::BlindSpots() const { return CommonestFirst(blind_spots_); }

std::vector<StepRange> Tally::StepRanges(size_t limit) const {
  const size_t steps_per_range = (steps_.size() + limit - 1) / limit;
  std::vector<StepRange> ranges;
  size_t index = 0;
  for (const auto& [step, counts] : steps_) {
    if (index++ % steps_per_range == 0) ranges.push_back({.first = step});
    ranges.back().last = step;
    ranges.back().counts += counts;
  }
  return ranges;
}

std::optional<int64_t> Tally::FirstStep(std::optional<Kind> kind) const {
  for (const auto& [step, counts] : steps_) {
    if (counts.Flagged(kind) > 0) return step;
  }
  return std::nullopt;
}

std::optional<int64_t> Tally::OnsetStep(std::optional<Kind> kind) const {
  std::vector<StepSample> curve;
  curve.reserve(steps_.size());
  for (const auto& [step, counts] : steps_) curve.push_back({step, counts.trajectories, counts.Flagged(kind)});
  return FindOnset(curve);
}

}  // namespace baton::audit
