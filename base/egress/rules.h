// The rules of an egress allow-list, which task files and the sandbox node both read.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace baton::egress {

// InvalidArgument, quoting the rule and saying what forms there are.
absl::Status CheckRule(std::string_view rule);

}  // namespace baton::egress
