// What a backend's name implies, for the node and for its clients alike.
#pragma once

#include <string_view>

namespace baton::sandbox {

constexpr bool IsMachineBackend(std::string_view name) { return name == "microvm" || name == "vm"; }

}  // namespace baton::sandbox
