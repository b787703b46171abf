#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "audit/trajectory.h"

namespace baton::audit {

inline constexpr std::string_view kBeginPatch = "*** Begin Patch";

// What a unified diff, or a patch in the form of OpenAI's apply_patch, does. Empty if `patch` is neither.
std::optional<std::vector<Action>> PatchActions(std::string_view patch);

}  // namespace baton::audit
