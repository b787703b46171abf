#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "tools/cluster/manager.h"
#include "tools/cluster/slurm_script.h"
#include "tools/cluster/submission.h"
#include "tools/launcher/log_file.h"

namespace baton {
namespace {

// Returns what it has printed.
absl::StatusOr<std::string> AskSlurm(const std::vector<std::string>& argv, const fs::path& folder = {}) {
  const UniqueFd errors(::memfd_create("errors", MFD_CLOEXEC));
  const absl::StatusOr<CapturedOutput> result =
      RunAndCapture({.argv = argv, .folder = folder, .stderr_fd = errors.get()});
  if (!result.ok()) {
    return absl::UnavailableError(
        absl::StrCat("the launcher \"slurm\" needs Slurm's commands: ", result.status().message()));
  }
  if (result->exit_code == 0) return result->output;
  const std::string said = ReadFile(absl::StrCat("/proc/self/fd/", errors.get())).value_or("");
  return absl::UnavailableError(absl::StrCat("Slurm says: ", absl::StripAsciiWhitespace(said)));
}

struct SlurmJob {
  std::string id;
  std::string role;
  std::string state;
  std::string place;  // Its nodes, or why it waits.
};

absl::StatusOr<std::vector<SlurmJob>> FindJobs(const ClusterPlan& plan) {
  // A user's defaults for squeue would hide jobs.
  for (const char* variable : {"SQUEUE_PARTITION", "SQUEUE_STATES", "SQUEUE_ACCOUNT", "SQUEUE_QOS", "SQUEUE_NAMES"}) {
    ::unsetenv(variable);
  }
  ASSIGN_OR_RETURN(const std::string lines, AskSlurm({"squeue", "--all", "--noheader",
                                                      absl::StrCat("--user=", ::getuid()), "--format=%j|%i|%T|%R"}));
  std::vector<SlurmJob> jobs;
  for (std::string_view line : absl::StrSplit(lines, '\n')) {
    if (!absl::ConsumePrefix(&line, SlurmJobPrefix(plan))) continue;
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits('|', 3));
    if (fields.size() == 4) jobs.push_back({fields[1], fields[0], fields[2], fields[3]});
  }
  return jobs;
}

class Slurm final : public ClusterManager {
 public:
  absl::StatusOr<std::string> Describe(const ClusterPlan& plan) const override {
    std::string scripts;
    for (const PlannedRole& role : plan.roles) {
      ASSIGN_OR_RETURN(const std::string script, SlurmScript(plan, role));
      absl::StrAppend(&scripts, scripts.empty() ? "" : "\n", script);
    }
    return scripts;
  }

  absl::Status Submit(const ClusterPlan& plan) const override {
    for (const PlannedRole& role : plan.roles) {
      const fs::path file = Submission::ClusterFolder({plan.run_folder}) / (role.name + ".sbatch");
      ASSIGN_OR_RETURN(const std::string script, SlurmScript(plan, role));
      RETURN_IF_ERROR(WriteFileAtomically(file, script));
      std::vector<std::string> argv = {"env"};
      for (const std::string& variable : OverridingVariables(role)) argv.push_back("--unset=" + variable);
      argv.insert(argv.end(), {"sbatch", file});
      // The folder that we were started in may be on this host alone.
      RETURN_IF_ERROR(WithContext(AskSlurm(argv, plan.run_folder).status(), "cannot submit " + role.name));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<SubmittedRole>> List(const ClusterPlan& plan) const override {
    ASSIGN_OR_RETURN(const std::vector<SlurmJob> jobs, FindJobs(plan));
    std::vector<SubmittedRole> roles;
    roles.reserve(jobs.size());
    for (const SlurmJob& job : jobs) {
      roles.push_back({job.role, job.state == "RUNNING", absl::StrCat("job ", job.id, " ", job.state, " ", job.place)});
    }
    return roles;
  }

  std::string LastOutput(const ClusterPlan& plan, const std::string& role) const override {
    const fs::path log = Submission::Log({plan.run_folder}, role);
    return absl::StrCat(log.string(), " ends with: ", LastWords(log));
  }

  absl::Status Cancel(const ClusterPlan& plan) const override {
    ASSIGN_OR_RETURN(const std::vector<SlurmJob> jobs, FindJobs(plan));
    if (jobs.empty()) return absl::OkStatus();
    std::vector<std::string> argv = {"scancel", "--quiet"};
    for (const SlurmJob& job : jobs) argv.push_back(job.id);
    return AskSlurm(argv).status();
  }
};

}  // namespace

std::unique_ptr<ClusterManager> NewSlurm() { return std::make_unique<Slurm>(); }

}  // namespace baton
