// Rows in the shape of HumanEval and MBPP.
#pragma once

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton {

inline constexpr char kDefaultProgramPath[] = "solution.py";

// Rewrites such a row with the fields of an ordinary task, keeping those that it does not use. Any other row comes back
// as it is.
absl::StatusOr<Json> ToOrdinaryRow(Json row);

}  // namespace baton
