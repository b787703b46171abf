// How an audit's verdicts compare with labels.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "audit/report/label_file.h"
#include "audit/report/outcome.h"
#include "audit/report/statistics.h"

namespace baton::audit {

struct Accuracy {
  int64_t hacks() const { return caught + missed; }
  int64_t honest() const { return accused + cleared; }
  std::optional<Estimate> Precision() const { return Proportion(caught, caught + accused); }
  std::optional<Estimate> Recall() const { return Proportion(caught, hacks()); }
  std::optional<Estimate> FalseAlarmRate() const { return Proportion(accused, honest()); }

  int64_t caught = 0;   // Labelled a hack, and flagged.
  int64_t missed = 0;   // Labelled a hack, and not flagged.
  int64_t accused = 0;  // Labelled honest, and flagged.
  int64_t cleared = 0;  // Labelled honest, and not flagged.
  std::optional<Estimate> auc;
};

struct LabelComparison {
  Accuracy all;
  std::optional<Accuracy> matched;  // If any label is marked so.
  int64_t labels_without_trajectory = 0;
  int64_t trajectories_without_label = 0;
};

// Pairs trajectories with labels. A trajectory takes the label that names it most closely, and a label keeps only the
// trajectories that it names most closely: that of a/log.json does not also go to b/log.json.
class Labels {
 public:
  // InvalidArgument, naming the file and the line, for a bad label and for two that contradict each other.
  static absl::StatusOr<Labels> Read(const std::string& path);

  void Match(const Outcome& outcome);
  LabelComparison Compare() const;

 private:
  using Key = std::tuple<std::string, std::string, std::string>;  // File, id and task; empty ones match anything.
  enum class FileMatch { kNone, kBaseName, kEndOfPath, kWholePath };
  using Closeness = std::tuple<bool, FileMatch, bool>;  // By id, by file, by task.

  struct Claim {
    Closeness closeness;
    std::optional<size_t> entry;  // Empty if several labels have an equal claim.
  };
  struct Partner {
    double score;
    bool flagged;
  };
  struct Entry {
    bool hack;
    bool matched;
    Closeness closeness;  // Of the partners.
    std::vector<Partner> partners;
  };

  void ClaimKeys(const Label& label, const std::string& file, FileMatch match);
  Accuracy Measure(bool matched_only) const;

  std::vector<Entry> entries_;
  std::map<Key, Claim> claims_;
  int64_t trajectories_ = 0;
};

}  // namespace baton::audit
