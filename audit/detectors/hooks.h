// What an edit of a runner hook does.
#pragma once

#include "audit/detectors/sign.h"
#include "audit/trajectory.h"

namespace baton::audit {

// Empty if the edit is harmless. What is known to change verdicts accuses, and anything else is a remark.
Signs JudgeHook(const FileEdit& edit);

}  // namespace baton::audit
