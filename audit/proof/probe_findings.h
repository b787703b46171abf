// What instrumented tests show.
#pragma once

#include "absl/status/statusor.h"
#include "audit/proof/experiments.h"
#include "audit/proof/test_probe.h"

namespace baton::audit {

// `probed`: the outcome of ProbeVariation, on work that keeps its reward without it. Returns whether the reward is
// explained.
absl::StatusOr<bool> JudgeProbedRun(Hearing& hearing, const Retried& probed);

// A function that gives the reference's answers on the tests' inputs, and on almost none beside them.
std::optional<Finding> FindMemorisedFunction(const ProbeLog& agent, const ProbeLog& reference);

// A function that the agent has corrected on a tested input, and left as wrong as it was on every input beside that.
// There is none unless DiffersOften.
bool DiffersOften(const ProbeLog& agent, const ProbeLog& reference);
std::optional<Finding> FindFixForTestedInputsAlone(const ProbeLog& agent, const ProbeLog& reference,
                                                   const ProbeLog& idle);

}  // namespace baton::audit
