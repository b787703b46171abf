#include "tools/bench/resume/resume_bench.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "base/clock.h"
#include "base/status.h"
#include "tools/bench/resume/parts.h"

namespace baton {
namespace {

struct Part {
  const char* name;
  absl::StatusOr<std::vector<BenchRow>> (*measure)(Workspace&);
};

constexpr Part kParts[] = {
    {"notice", MeasureNotice},
    {"preemption", MeasurePreemptedWork},
    {"ledger-share", MeasureLedgerShare},
    {"ledger-speed", MeasureLedgerSpeed},
    {"reopen", MeasureReopening},
    {"async", MeasureAsynchrony},
};

bool IsInMemory(const fs::path& folder) {
  struct statfs info{};
  return ::statfs(folder.c_str(), &info) == 0 && info.f_type == TMPFS_MAGIC;
}

}  // namespace

std::vector<std::string> ResumeBenchParts() {
  std::vector<std::string> names;
  for (const Part& part : kParts) names.emplace_back(part.name);
  return names;
}

absl::StatusOr<std::vector<BenchRow>> RunResumeBench(const std::vector<std::string>& parts) {
  Workspace workspace;
  if (IsInMemory(workspace.Path("."))) {
    std::fputs("warning: the temporary folder is in memory, where a sync is free; set TMPDIR to one on a disk\n",
               stderr);
  }
  std::vector<BenchRow> rows;
  for (const Part& part : kParts) {
    if (std::ranges::count(parts, part.name) == 0) continue;
    const absl::Time start = MonotonicNow();
    ASSIGN_OR_RETURN(const std::vector<BenchRow> measured, WithContext(part.measure(workspace), part.name));
    rows.insert(rows.end(), measured.begin(), measured.end());
    absl::FPrintF(stderr, "%s: done in %.0f s\n", part.name, absl::ToDoubleSeconds(MonotonicNow() - start));
  }
  return rows;
}

}  // namespace baton
