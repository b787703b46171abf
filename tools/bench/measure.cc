#include "tools/bench/measure.h"

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <string>

#include "absl/time/time.h"
#include "base/files.h"
#include "base/status.h"

namespace baton {

absl::StatusOr<fs::path> CheckoutFolder() {
  const char* root = std::getenv("BATON_ROOT");
  if (root == nullptr) return BadInput("benchmarks need a checkout: run its ./baton, or set BATON_ROOT to it");
  return fs::absolute(root);
}

absl::StatusOr<double> PeakResidentBytes(pid_t pid) {
  ASSIGN_OR_RETURN(const std::string status, ReadFile(absl::StrCat("/proc/", pid, "/status")));
  constexpr std::string_view kField = "VmHWM:";
  const size_t at = status.find(kField);
  if (at == std::string::npos) return absl::InternalError("the kernel does not report peak memory");
  return std::strtod(status.c_str() + at + kField.size(), nullptr) * 1024;
}

absl::StatusOr<double> CpuSeconds(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  if (::clock_getcpuclockid(pid, &clock) != 0 || ::clock_gettime(clock, &time) != 0) {
    return absl::NotFoundError(absl::StrCat("cannot read the CPU time of process ", pid));
  }
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace baton
