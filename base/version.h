#pragma once

namespace baton {

// python/pyproject.toml has the same.
inline constexpr char kVersion[] = "0.1.0";

}  // namespace baton
