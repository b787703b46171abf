// The rules of an egress allow-list, which task files and the sandbox node both read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/egress/address.h"

namespace baton::egress {

struct Rule {
  enum class Kind { kEverything, kDomain, kHost, kRange };  // Those for names, from the least specific.

  Kind kind = Kind::kEverything;
  std::string name;  // Canonical. A domain's starts with its dot.
  Range range;
  uint16_t port = 0;  // 0: every port.
};

// InvalidArgument, quoting the rule and saying what forms there are.
absl::StatusOr<Rule> ParseRule(std::string_view rule);
absl::Status CheckRule(std::string_view rule);

// In lower case and without a final dot. Empty unless it is a host name that no resolver could read as a number.
std::optional<std::string> CanonicalName(std::string_view name);

}  // namespace baton::egress
