#include "tools/cluster/time_limit.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace baton {

absl::StatusOr<absl::Duration> ParseTimeLimit(std::string_view text) {
  if (text.empty()) return absl::InfiniteDuration();
  const absl::Duration units[] = {absl::Hours(24), absl::Hours(1), absl::Minutes(1), absl::Seconds(1)};
  const std::vector<std::string_view> fields = absl::StrSplit(text, absl::ByAnyChar("-:"));
  const bool has_days = text.find('-') == fields.front().size();
  size_t unit = has_days ? 0 : fields.size() == 3 ? 1 : 2;
  bool is_valid = unit + fields.size() <= std::size(units) && std::ranges::count(text, '-') == (has_days ? 1 : 0);
  absl::Duration total;
  for (const std::string_view field : fields) {
    int count = 0;
    is_valid = is_valid && std::ranges::all_of(field, absl::ascii_isdigit) && absl::SimpleAtoi(field, &count);
    if (!is_valid) return BadInput("\"", text, "\" is not a time such as \"90\" (minutes), \"4:00:00\" or \"2-00:00\"");
    total += count * units[unit++];
  }
  return total == absl::ZeroDuration() ? absl::InfiniteDuration() : total;
}

}  // namespace baton
