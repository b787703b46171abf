#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace baton {

// Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. Nothing, or zero, is no limit.
absl::StatusOr<absl::Duration> ParseTimeLimit(std::string_view text);

}  // namespace baton
