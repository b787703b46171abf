// Harbor's Agent Trajectory Interchange Format, in any version 1.x.
#pragma once

#include "absl/status/statusor.h"
#include "audit/readers/origin.h"
#include "audit/trajectory.h"
#include "base/json.h"

namespace baton::audit {

bool IsAtif(const Json& record);

// An embedded subagent works for the same reward, so its steps follow the step that refers to it.
absl::StatusOr<Trajectory> ReadAtif(const Json& document, const Origin& origin);

}  // namespace baton::audit
