// Rollouts as JSON. docs/runs.md lists the fields.
#pragma once

#include <cstdio>

#include "absl/status/status.h"
#include "storage/ledger.h"

namespace baton {

// Writes every rollout, unfinished ones too, in the order in which they started: one a line or, `as_array`, as one
// JSON document.
absl::Status ExportRollouts(const Ledger& ledger, bool as_array, std::FILE* out);

}  // namespace baton
