// Rollouts as JSON. docs/runs.md lists the fields.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>

#include "absl/status/statusor.h"
#include "storage/ledger.h"

namespace baton {

enum class ExportFormat { kJsonl, kAtif };

// Writes every rollout, unfinished ones too, in the order in which they started: one a line or, `as_array`, as one
// JSON document.
absl::Status ExportRollouts(const Ledger& ledger, ExportFormat format, bool as_array, std::FILE* out);

// Writes each to `folder` as ID.json, replacing any file of that name. Returns their number.
absl::StatusOr<uint64_t> ExportRolloutFiles(const Ledger& ledger, ExportFormat format,
                                            const std::filesystem::path& folder);

}  // namespace baton
