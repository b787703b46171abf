#include "base/memory.h"

#include <unistd.h>

#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/files.h"

namespace baton {
namespace {

// Levels may be missing: a container mounts its own cgroup as the top one.
void ApplyCgroupLimits(fs::path folder, const fs::path& cgroup, const char* file, MemoryLimit& limit) {
  for (const fs::path& part : cgroup) {
    folder /= part.relative_path();
    uint64_t bytes = 0;
    if (absl::SimpleAtoi(ReadFile(folder / file).value_or(""), &bytes) && bytes < limit.bytes) {
      limit = {.bytes = bytes, .source = "the limit in " + (folder / file).string()};
    }
  }
}

}  // namespace

MemoryLimit FindMemoryLimit(const fs::path& root) {
  MemoryLimit limit = {.bytes = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)),
                       .source = "this machine's memory"};
  const std::string memberships = ReadFile(root / "proc/self/cgroup").value_or("");
  for (const std::string_view line : absl::StrSplit(memberships, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));  // ID:CONTROLLERS:PATH
    if (fields.size() != 3) continue;
    if (fields[1].empty()) {
      ApplyCgroupLimits(root / "sys/fs/cgroup", fields[2], "memory.max", limit);
    } else if (fields[1].find("memory") != std::string_view::npos) {
      ApplyCgroupLimits(root / "sys/fs/cgroup" / fields[1], fields[2], "memory.limit_in_bytes", limit);
    }
  }
  return limit;
}

std::string ByteSizeText(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int unit = (std::bit_width(bytes | 1) - 1) / 10;
  const double value = std::ldexp(static_cast<double>(bytes), -10 * unit);
  return absl::StrFormat("%.*f %s", unit == 0 ? 0 : 1, value, kUnits[unit]);
}

}  // namespace baton
