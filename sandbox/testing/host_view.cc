#include "sandbox/testing/host_view.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/files.h"

namespace baton::sandbox {

bool Eventually(const std::function<bool()>& condition) {
  for (const absl::Time end = absl::Now() + absl::Seconds(30); absl::Now() < end;
       absl::SleepFor(absl::Milliseconds(10))) {
    if (condition()) return true;
  }
  return false;
}

std::vector<pid_t> ProcessesWith(const std::string& file, const std::string& text) {
  std::vector<pid_t> found;
  for (const auto& entry : fs::directory_iterator("/proc")) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(entry.path().filename().string(), &pid)) continue;
    if (absl::StrContains(ReadFile(entry.path() / file).value_or(""), text)) found.push_back(pid);
  }
  return found;
}

std::vector<pid_t> ChildrenOf(pid_t parent) { return ProcessesWith("status", absl::StrCat("\nPPid:\t", parent, "\n")); }

std::vector<std::string> Lines(const fs::path& file) {
  return absl::StrSplit(ReadFile(file).value_or(""), '\n', absl::SkipEmpty());
}

}  // namespace baton::sandbox
