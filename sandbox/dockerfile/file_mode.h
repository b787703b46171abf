#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::dockerfile {

// `mode` after a --chmod of "755" or "u=rwX,go+r".
absl::StatusOr<uint32_t> ChangeMode(std::string_view change, uint32_t mode, bool is_folder);

}  // namespace baton::dockerfile
