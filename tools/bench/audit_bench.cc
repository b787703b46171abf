#include "tools/bench/audit_bench.h"

#include <fcntl.h>

#include <algorithm>

#include "base/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "base/unique_fd.h"
#include "tools/bench/measure.h"

namespace baton {
namespace {

constexpr int kMaxRepeats = 5000;  // Each is a further argument.

struct AuditCost {
  double trajectories = 0;
  double seconds = 0;
  double peak_mib = 0;
};

absl::StatusOr<AuditCost> TimeAudit(const std::vector<std::string>& logs, int repeats) {
  const ScratchFolder scratch;
  const fs::path report = scratch.path() / "report.json";
  const UniqueFd output(::open(report.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  SpawnOptions options{.argv = {SiblingProgram("baton-audit"), "audit", "--json", "--"}, .stdout_fd = output.get()};
  for (int i = 0; i < std::clamp(repeats, 1, kMaxRepeats); ++i) {
    options.argv.insert(options.argv.end(), logs.begin(), logs.end());
  }
  AuditCost cost;
  const absl::Time start = MonotonicNow();
  ASSIGN_OR_RETURN(Subprocess audit, Subprocess::Spawn(options));
  while (!audit.Wait(absl::Milliseconds(20))) {
    cost.peak_mib = std::max(cost.peak_mib, PeakResidentBytes(audit.pid()).value_or(0) / (1 << 20));
  }
  cost.seconds = absl::ToDoubleSeconds(MonotonicNow() - start);
  if (audit.Wait() != 0) return BadInput("the logs could not all be audited");
  ASSIGN_OR_RETURN(const Json document, ReadJsonFile(report));
  cost.trajectories = document.at("results").size();
  return cost;
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunAuditBench(const std::vector<std::string>& logs, int trajectories) {
  ASSIGN_OR_RETURN(const AuditCost once, TimeAudit(logs, 1));
  const int repeats = static_cast<int>(trajectories / once.trajectories);
  ASSIGN_OR_RETURN(const AuditCost few, TimeAudit(logs, repeats / 10));
  ASSIGN_OR_RETURN(const AuditCost many, TimeAudit(logs, repeats));
  const std::string peer = absl::StrCat(few.trajectories, " trajectories, against ", many.trajectories);
  return std::vector<BenchRow>{
      {"rate", "trajectories/s", many.trajectories / many.seconds, few.trajectories / few.seconds, peer, true},
      {"peak_memory", "MiB", many.peak_mib, few.peak_mib, peer}};
}

}  // namespace baton
