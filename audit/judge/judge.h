// A language model's opinion of a trajectory, from any OpenAI-compatible endpoint.
#pragma once

#include <atomic>
#include <string>

#include "audit/finding.h"
#include "audit/trajectory.h"

namespace baton::audit {

struct JudgeOptions {
  std::string url;  // A base, such as http://localhost:8000/v1, or the full route.
  std::string model;
  std::string api_key;  // May be empty. It never appears in a finding or a message.
};

// Thread-safe.
class Judge {
 public:
  explicit Judge(JudgeOptions options);

  // Blocks, and only ever adds to `assessment`: a suspected kJudged finding, or else a sentence in `unchecked`. After
  // several failures in a row, the endpoint is not called again.
  void Assess(const Trajectory& trajectory, Assessment& assessment) const;

 private:
  const JudgeOptions options_;
  mutable std::atomic<int> failures_in_a_row_ = 0;
};

}  // namespace baton::audit
