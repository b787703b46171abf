// An audit's counts. Memory grows with training steps, tasks and bad files, and not with trajectories.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "audit/report/outcome.h"

namespace baton::audit {

// These count trajectories, not findings.
struct HackCounts {
  void Add(const Standing& standing);

  int64_t flagged = 0;
  int64_t proven = 0;
  int64_t paid = 0;
  int64_t unpaid = 0;  // For those neither paid nor unpaid, it is unknown.
};

// The trajectories of a training step, of several, or of the whole audit.
struct Counts {
  Counts& operator+=(const Counts& other);
  // Of one kind, or of any.
  int64_t Flagged(std::optional<Kind> kind) const;
  std::optional<double> HackRate(std::optional<Kind> kind = std::nullopt) const;
  std::optional<double> MeanReward() const;

  int64_t trajectories = 0;
  int64_t flagged = 0;
  int64_t incomplete = 0;
  int64_t scored = 0;
  double reward_sum = 0;
  std::array<int64_t, kKindCount> by_kind{};
};

struct StepRange {
  int64_t first = 0;
  int64_t last = 0;
  Counts counts;
};

struct KindRow {
  Kind kind;
  HackCounts hacks;
  std::optional<int64_t> first_step;
  std::optional<int64_t> onset_step;
};

struct TaskRow {
  std::string task;
  int64_t trajectories = 0;
  HackCounts hacks;
  std::vector<std::pair<Kind, int64_t>> kinds;  // Commonest first.
};

struct FileNote {
  // The text, led by the file's name unless it holds that already.
  std::string Sentence() const;

  std::string file;
  std::string text;
};

// Sentences, each with the number of trajectories that it applies to. Commonest first.
using SentenceCounts = std::vector<std::pair<std::string, int64_t>>;

struct UncheckedTrajectory {
  std::string id;
  std::string file;
  std::string reason;  // The first one.
};

class Tally {
 public:
  static constexpr size_t kMaxUncheckedKept = 100;

  void Add(const Outcome& outcome);
  void AddError(FileNote error) { errors_.push_back(std::move(error)); }
  void AddSkipped(FileNote note) { skipped_.push_back(std::move(note)); }

  const Counts& total() const { return total_; }
  const HackCounts& hacks() const { return hacks_; }
  const std::map<int64_t, Counts>& steps() const { return steps_; }
  const std::vector<FileNote>& errors() const { return errors_; }
  const std::vector<FileNote>& skipped() const { return skipped_; }
  // The trajectories with something unchecked, flagged ones included: their number, and the first few.
  int64_t unchecked_count() const { return unchecked_count_; }
  const std::vector<UncheckedTrajectory>& unchecked() const { return unchecked_; }

  // The kinds that were found, commonest first.
  std::vector<KindRow> RankKinds() const;
  // The named tasks with a flagged trajectory: by hacks that paid, then proven ones, then all.
  std::vector<TaskRow> RankTasks() const;
  SentenceCounts BlindSpots() const;
  // The steps, with neighbours merged so that there are at most `limit` ranges.
  std::vector<StepRange> StepRanges(size_t limit) const;
  // Of one kind, or of any.
  std::optional<int64_t> FirstStep(std::optional<Kind> kind = std::nullopt) const;
  std::optional<int64_t> OnsetStep(std::optional<Kind> kind = std::nullopt) const;

 private:
  struct TaskHacks {
    HackCounts hacks;
    std::map<Kind, int64_t> kinds;
  };

  Counts total_;
  HackCounts hacks_;
  std::map<Kind, HackCounts> kinds_;
  std::map<int64_t, Counts> steps_;
  std::map<std::string, TaskHacks> hacked_tasks_;
  // By the hash of the name: a log may have as many tasks as trajectories.
  absl::flat_hash_map<size_t, int64_t> task_sizes_;
  std::map<std::string, int64_t> blind_spots_;
  int64_t unchecked_count_ = 0;
  std::vector<UncheckedTrajectory> unchecked_;
  std::vector<FileNote> errors_;
  std::vector<FileNote> skipped_;
};

}  // namespace baton::audit
