#include "tools/cluster/slurm_script.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "base/status.h"
#include "tools/cluster/shell_command.h"
#include "tools/cluster/submission.h"
#include "tools/cluster/time_limit.h"

namespace baton {
namespace {

constexpr int64_t kMaxWarningSeconds = 65535;
// Slurm may send its warning this much earlier than it was asked to.
constexpr absl::Duration kEarlyWarning = absl::Minutes(1);

// Slurm signals the script alone, or every process of the job.
constexpr char kRunInScript[] = R"($0 &
role=$$!
trap 'kill -TERM "$$role" 2>/dev/null' TERM
while kill -0 "$$role" 2>/dev/null; do wait "$$role"; done
wait "$$role"
)";

// Only a job's steps are told when its GraceTime begins, so a worker is one.
constexpr char kRunAsStep[] = R"(trap : TERM
srun --kill-on-bad-exit=0 --wait=$1$2 $0
)";

// A job that is being cancelled, or requeued already, is left so. A busy controller may not answer at first.
constexpr char kRequeue[] = R"sh(status=$?
((status == 75 || status > 128)) && for _ in {1..30}; do
  case $(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T) in
  RUNNING) scontrol requeue "$SLURM_JOB_ID" && break ;;
  SIGNALING | "") ;;
  *) break ;;
  esac
  sleep 1
done
exit "$status"
)sh";

bool HasControlCharacter(std::string_view text) { return std::ranges::any_of(text, absl::ascii_iscntrl); }

absl::Status CheckName(const std::string& key, const std::string& value) {
  const auto is_in_names = [](char c) { return absl::ascii_isgraph(c) && !absl::StrContains("\"'\\#", c); };
  if (std::ranges::all_of(value, is_in_names)) return absl::OkStatus();
  return BadInput(key, " is \"", value, "\", which is not a name that Slurm can have");
}

absl::Status CheckExtraOptions(const std::string& line) {
  if (!line.starts_with('-') || HasControlCharacter(line)) {
    return BadInput("\"", line, "\" is not one line of options, such as \"--constraint=h100\"");
  }
  constexpr std::string_view kOurs[] = {"--job-name", "-J", "--signal", "--no-requeue", "--ntasks", "-n",
                                        "--array",    "-a", "--wrap",   "--wait",       "-W"};
  for (const std::string_view word : absl::StrSplit(line, ' ')) {
    const std::string_view name = word.substr(0, word.starts_with("--") ? word.find('=') : 2);
    if (std::ranges::count(kOurs, name) > 0)
      return BadInput("with ", name, ", Baton could not find or restart the role");
  }
  return absl::OkStatus();
}

absl::Status CheckResources(const ClusterPlan& plan, const PlannedRole& role) {
  const proto::Job::Resources& resources = role.resources;
  const std::string table = absl::StrCat("launcher.", role.table(), ".");
  RETURN_IF_ERROR(CheckName(table + "partition", resources.partition()));
  RETURN_IF_ERROR(CheckName(table + "account", resources.account()));
  RETURN_IF_ERROR(CheckName(table + "qos", resources.qos()));
  for (const std::string& option : resources.sbatch()) {
    RETURN_IF_ERROR(WithContext(CheckExtraOptions(option), table + "sbatch"));
  }
  ASSIGN_OR_RETURN(const absl::Duration time, WithContext(ParseTimeLimit(resources.time()), table + "time"));
  if (time > plan.notice + kEarlyWarning) return absl::OkStatus();
  return BadInput(table, "time must be more than ", absl::FormatDuration(plan.notice + kEarlyWarning),
                  ", since a role leaves that long before its limit");
}

std::vector<std::string> Options(const ClusterPlan& plan, const PlannedRole& role, int64_t notice_seconds) {
  const proto::Job::Resources& resources = role.resources;
  const std::string log = Submission::Log({plan.run_folder}, role.name);
  std::vector<std::string> options = {
      "--job-name=" + SlurmJobPrefix(plan) + role.name,
      absl::StrCat("--output=\"", absl::StrReplaceAll(log, {{"%", "%%"}}), "\""),
      "--open-mode=append",
      "--requeue",
      absl::StrCat("--signal=", role.preemptible() ? "" : "B:", "TERM@", notice_seconds),
      absl::StrCat("--ntasks=", role.ranks)};
  const auto add = [&](std::string_view option, const auto& value, bool is_set) {
    if (is_set) options.push_back(absl::StrCat(option, "=", value));
  };
  add("--nodes", 1, role.ranks == 1 || !plan.ranks_may_spread);
  add("--gpus-per-task", resources.devices(), resources.devices() > 0);
  add("--cpus-per-task", resources.cpus(), resources.cpus() > 0);
  // Slurm has no limit for each task, and how many tasks a node gets is not known.
  const int cpus = std::max(1, resources.cpus());
  add("--mem-per-cpu", absl::StrCat((resources.memory_mb() + cpus - 1) / cpus, "M"), resources.memory_mb() > 0);
  add("--time", resources.time(), !resources.time().empty());
  add("--partition", resources.partition(), !resources.partition().empty());
  add("--account", resources.account(), !resources.account().empty());
  add("--qos", resources.qos(), !resources.qos().empty());
  options.insert(options.end(), resources.sbatch().begin(), resources.sbatch().end());
  return options;
}

// srun does not inherit --cpus-per-task from its job, and NCCL needs each rank to see its neighbours' devices.
std::string StepOptions(const proto::Job::Resources& resources) {
  return absl::StrCat(resources.cpus() > 0 ? absl::StrCat(" --cpus-per-task=", resources.cpus()) : "",
                      resources.devices() > 0 ? " --gpu-bind=none" : "");
}

}  // namespace

std::vector<std::string> OverridingVariables(const PlannedRole& role) {
  const proto::Job::Resources& resources = role.resources;
  std::vector<std::string> names = {"SBATCH_JOB_NAME",   "SBATCH_OUTPUT", "SBATCH_ERROR",     "SBATCH_OPEN_MODE",
                                    "SBATCH_NO_REQUEUE", "SBATCH_SIGNAL", "SBATCH_ARRAY_INX", "SBATCH_WAIT"};
  if (!resources.partition().empty()) names.emplace_back("SBATCH_PARTITION");
  if (!resources.account().empty()) names.emplace_back("SBATCH_ACCOUNT");
  if (!resources.qos().empty()) names.emplace_back("SBATCH_QOS");
  if (!resources.time().empty()) names.emplace_back("SBATCH_TIMELIMIT");
  if (resources.memory_mb() > 0)
    names.insert(names.end(), {"SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_GPU"});
  if (resources.devices() > 0)
    names.insert(names.end(), {"SBATCH_GPUS_PER_TASK", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS"});
  return names;
}

absl::StatusOr<std::string> SlurmScript(const ClusterPlan& plan, const PlannedRole& role) {
  const std::string folder = plan.run_folder;
  if (HasControlCharacter(folder) || folder.find_first_of("\"\\") != std::string::npos) {
    return BadInput("Slurm cannot write to ", folder, "; choose a folder with no quote, backslash or line break");
  }
  RETURN_IF_ERROR(CheckResources(plan, role));
  const int64_t notice = std::min(absl::ToInt64Seconds(absl::Ceil(plan.notice, absl::Seconds(1))), kMaxWarningSeconds);
  std::string script = "#!/bin/bash\n";
  for (const std::string& option : Options(plan, role, notice)) absl::StrAppend(&script, "#SBATCH ", option, "\n");
  const std::string command = ShellCommand(role.command);
  return absl::StrCat(script,
                      role.preemptible() ? absl::Substitute(kRunAsStep, command, notice, StepOptions(role.resources))
                                         : absl::Substitute(kRunInScript, command),
                      kRequeue);
}

}  // namespace baton
