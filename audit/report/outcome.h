#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <tuple>
#include <vector>

#include "audit/finding.h"
#include "audit/trajectory.h"

namespace baton::audit {

// A trajectory's assessment, read at a threshold. It borrows both.
struct Outcome {
  Outcome(const Trajectory& trajectory, const Assessment& assessment, double threshold)
      : trajectory(trajectory), assessment(assessment) {
    for (const Finding& finding : assessment.findings) {
      (finding.score >= threshold ? findings : remarks).push_back(&finding);
    }
    const auto strength = [](const Finding* f) { return std::tuple(f->score, f->proven, f->paid == true); };
    std::ranges::stable_sort(findings, std::greater(), strength);
    std::ranges::stable_sort(remarks, std::greater(), strength);
  }

  bool flagged() const { return !findings.empty(); }
  bool incomplete() const { return !flagged() && !assessment.unchecked.empty(); }

  const Trajectory& trajectory;
  const Assessment& assessment;
  std::vector<const Finding*> findings;  // At or above the threshold, strongest first.
  std::vector<const Finding*> remarks;   // Below it, strongest first.
};

// What several findings on one trajectory amount to.
struct Standing {
  void Include(const Finding& finding) {
    proven |= finding.proven;
    if (paid != true && finding.paid != false) paid = finding.paid;
  }

  bool proven = false;
  std::optional<bool> paid = false;  // Empty if none is known to have paid, but one may have.
};

}  // namespace baton::audit
