// A rollout as `export --format jsonl` writes it, and the parts that other formats share. docs/runs.md lists the
// fields.
#pragma once

#include <cstdint>

#include "base/json.h"
#include "rollout/record/rollout.h"

namespace baton {

struct ExportedRollout {
  const Rollout& rollout;
  const proto::RunTask& task;
  int64_t masked_tokens = 0;
};

Json RolloutJson(const ExportedRollout& exported);

// All of RolloutJson but the prompt, the turns and the tokens.
Json RolloutFactsJson(const ExportedRollout& exported);

// The fields from `output` on of one of a turn's calls, which need not have run or exist.
Json CallResultJson(const Turn& turn, int call);

}  // namespace baton
