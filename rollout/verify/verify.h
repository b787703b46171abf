// Checks a run's record against the promises. docs/resuming.md lists the checks.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "storage/ledger.h"

namespace baton {

struct Violation {
  std::string kind;
  std::string detail;
};

struct Verification {
  static constexpr size_t kMaxListed = 1000;

  std::vector<Violation> violations;
  int64_t rollouts = 0;
  int64_t sampled_tokens = 0;
  int64_t updates = 0;

  void Add(std::string kind, std::string detail) {
    if (violations.size() < kMaxListed) violations.push_back({std::move(kind), std::move(detail)});
  }
};

// Reads the whole ledger. What cannot be read is a violation of the kind "damage".
Verification VerifyRecord(const Ledger& ledger);

}  // namespace baton
