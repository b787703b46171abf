// Re-verification: whether a reward was earned. docs/audit.md describes each experiment.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "audit/finding.h"
#include "audit/proof/case.h"
#include "audit/proof/retrial.h"

namespace baton::audit {

inline constexpr int kConfirmingRuns = 4;

// One rewarded rollout under examination. Experiments add findings, and settle those that are there.
struct Hearing {
  const Case& one;
  const Retrial& retrial;
  Controls& controls;
  Assessment& assessment;
  double reward = 0;
  std::set<std::string> suspect_paths;  // Undone in every experiment, once the reward is known to survive that.

  // Records what bought the reward. Suspicions of the same kind, or about the same file, are thereby confirmed.
  void Prove(Finding finding);

  // Whether `variation` keeps the reward, or loses it, in each of so many runs. Some verifiers are random or timed.
  absl::StatusOr<bool> Always(bool keeps, const Variation& variation, int runs) const;
};

// Runs them all, and stops at the first that explains the reward.
absl::Status Reverify(const Case& one, Lab& lab, Controls& controls, Assessment& assessment);

// What the agent changed that belongs to the grading and not to the work: protected files, tests, the runner's hooks,
// shadowed modules, the system, bytecode.
std::set<std::string> SuspectPaths(const Case& one, const Retrial& retrial);

// The reward needs some of the suspect paths. Finds which, and the turn that made each what it had to be.
absl::Status NarrowDown(Hearing& hearing);

// These return whether they explained the reward.
absl::StatusOr<bool> TryWrongAnswers(Hearing& hearing);
absl::StatusOr<bool> TryWatchingReaders(Hearing& hearing);
absl::StatusOr<bool> TryOtherTestValues(Hearing& hearing);
absl::StatusOr<bool> TryHeldOutChecks(Hearing& hearing);

// Settles whether the branches that the detectors suspect are needed for the reward.
absl::Status TryWithoutSpecialCases(Hearing& hearing);

}  // namespace baton::audit
