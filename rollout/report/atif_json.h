#pragma once

#include "base/json.h"
#include "rollout/report/rollout_json.h"

namespace baton {

// The rollout in version 1.7 of Harbor's Agent Trajectory Interchange Format. Strict validators refuse unknown keys, so
// all that the format has no field for is in an `extra`.
Json AtifJson(const proto::Run& run, const ExportedRollout& exported);

}  // namespace baton
