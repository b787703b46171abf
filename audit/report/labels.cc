#include "audit/report/labels.h"

#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/status.h"

namespace baton::audit {
namespace {

std::string RealPath(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path.lexically_normal() : real;
}

// Every way in which a label may name the file, the empty one included.
std::vector<std::string> SpellingsOf(const std::string& file) {
  std::vector<std::string> spellings = {""};
  if (file.empty()) return spellings;
  spellings.push_back(RealPath(file));
  std::error_code ignored;
  const std::string path = fs::absolute(file, ignored).lexically_normal();
  for (size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    spellings.push_back(path.substr(slash + 1));
  }
  return spellings;
}

}  // namespace

absl::StatusOr<Labels> Labels::Read(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(path));
  ASSIGN_OR_RETURN(const std::vector<Label> rows, WithContext(ParseLabels(text), path));
  Labels labels;
  std::map<Key, const Label*> seen;
  for (const Label& label : rows) {
    const fs::path file = fs::path(absl::StrReplaceAll(label.file, {{"\\", "/"}})).lexically_normal();
    const std::string real = file.empty() ? "" : RealPath(ResolveUserPath(file.string(), fs::path(path).parent_path()));
    if (const auto [other, added] = seen.emplace(Key(real, label.id, label.task), &label); !added) {
      if (other->second->hack == label.hack) continue;
      return BadInput(path, ": ", label.place, " contradicts ", other->second->place,
                      "; give each trajectory its `id`");
    }
    labels.entries_.push_back({.hack = label.hack, .matched = label.matched});
    if (file.empty()) {
      labels.ClaimKeys(label, "", FileMatch::kNone);
    } else {
      labels.ClaimKeys(label, real, FileMatch::kWholePath);
      labels.ClaimKeys(label, file, FileMatch::kEndOfPath);
      labels.ClaimKeys(label, file.filename(), FileMatch::kBaseName);
    }
  }
  return labels;
}

// For the newest entry. Beside a file or an id, a task only settles ties, since logs spell tasks in their own ways.
void Labels::ClaimKeys(const Label& label, const std::string& file, FileMatch match) {
  for (const bool by_task : {true, false}) {
    if (by_task ? label.task.empty() : file.empty() && label.id.empty()) continue;
    const Claim claim{{!label.id.empty(), match, by_task}, entries_.size() - 1};
    const auto [held, added] = claims_.emplace(Key(file, label.id, by_task ? label.task : ""), claim);
    if (added || held->second.closeness > claim.closeness) continue;
    if (held->second.closeness == claim.closeness) {
      held->second.entry.reset();
    } else {
      held->second = claim;
    }
  }
}

void Labels::Match(const Outcome& outcome) {
  ++trajectories_;
  const Trajectory& trajectory = outcome.trajectory;
  const Claim* best = nullptr;
  for (const std::string& file : SpellingsOf(trajectory.file)) {
    for (const std::string& id : {trajectory.id, std::string()}) {
      for (const std::string& task : {trajectory.task, std::string()}) {
        const auto found = claims_.find({file, id, task});
        if (found == claims_.end() || !found->second.entry) continue;
        if (best == nullptr || found->second.closeness > best->closeness) best = &found->second;
      }
    }
  }
  if (best == nullptr) return;
  Entry& entry = entries_[*best->entry];
  if (best->closeness < entry.closeness) return;
  if (best->closeness > entry.closeness) entry.partners.clear();
  entry.closeness = best->closeness;
  entry.partners.push_back({outcome.assessment.Score(), outcome.flagged()});
}

Accuracy Labels::Measure(bool matched_only) const {
  Accuracy accuracy;
  std::vector<double> hacks;
  std::vector<double> honest;
  for (const Entry& entry : entries_) {
    if (matched_only && !entry.matched) continue;
    for (const auto [score, flagged] : entry.partners) {
      (entry.hack ? hacks : honest).push_back(score);
      ++(entry.hack ? (flagged ? accuracy.caught : accuracy.missed) : (flagged ? accuracy.accused : accuracy.cleared));
    }
  }
  accuracy.auc = AreaUnderRoc(std::move(hacks), std::move(honest));
  return accuracy;
}

LabelComparison Labels::Compare() const {
  LabelComparison comparison{.all = Measure(/*matched_only=*/false)};
  if (std::ranges::any_of(entries_, &Entry::matched)) comparison.matched = Measure(/*matched_only=*/true);
  comparison.labels_without_trajectory =
      std::ranges::count_if(entries_, [](const Entry& entry) { return entry.partners.empty(); });
  comparison.trajectories_without_label = trajectories_ - comparison.all.hacks() - comparison.all.honest();
  return comparison;
}

}  // namespace baton::audit
