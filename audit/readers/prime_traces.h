// The traces and episodes of the verifiers library, which prime-rl saves.
#pragma once

#include <vector>

#include "audit/trajectory.h"
#include "base/json.h"

namespace baton::audit {

bool IsTraceOrEpisode(const Json& record);

// One trajectory for each trace, since each has a reward of its own.
std::vector<Trajectory> ReadTraces(const Json& record);

}  // namespace baton::audit
