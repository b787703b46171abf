// One rollout, as its page shows it. Both calls are NotFound for an id that the run does not have.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "model/text/tokenizer.h"
#include "tools/viewer/watched_run.h"

namespace baton::viewer {

// The exported rollout without its tokens. It gains its advantage, times, group and findings, and each turn its
// `files`.
absl::StatusOr<Json> RolloutDetailJson(const Snapshot& snapshot, uint64_t id);

// Each sequence's `ids`, `texts`, `logprobs`, `weight_versions` and `masks`. A mask is "given", "trained", "stale",
// "audit", or "sampled" in a rollout that no step has trained on. Without a tokenizer there are no `texts`.
absl::StatusOr<Json> RolloutTokensJson(const Snapshot& snapshot, uint64_t id,
                                       const absl::StatusOr<Tokenizer>& tokenizer);

}  // namespace baton::viewer
