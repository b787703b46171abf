// The samples of an Inspect log.
#pragma once

#include "audit/trajectory.h"
#include "base/json.h"

namespace baton::audit {

bool IsInspectSample(const Json& record);

// Replaces the sample's references to its attachments.
Trajectory ReadInspectSample(Json& sample);

}  // namespace baton::audit
