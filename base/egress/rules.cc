#include "base/egress/rules.h"

namespace baton::egress {

absl::Status CheckRule(std::string_view) { return absl::OkStatus(); }

}  // namespace baton::egress
