#include "tools/cluster/plan.h"

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/sha256.h"
#include "base/status.h"
#include "tools/cluster/shell_command.h"
#include "tools/cluster/submission.h"
#include "tools/launcher/worker_plan.h"

namespace baton {
namespace {

std::string PlanName(const fs::path& run_folder) {
  std::string name = "baton-";
  for (const char c : run_folder.filename().string().substr(0, 20)) {
    name += absl::ascii_isalnum(c) ? absl::ascii_tolower(c) : '-';
  }
  return absl::StrCat(name, "-", Sha256Hex(run_folder.string()).substr(0, 10));
}

// A release's programs are in libexec, behind a script that first unpacks the default image.
std::string DefaultProgram(const proto::Job::Launcher& settings) {
  if (settings.kind() == "kubernetes") return "baton";
  const fs::path own = SiblingProgram("baton");
  return own.parent_path().filename() == "libexec" ? own.parent_path().parent_path() / "bin/baton" : own;
}

absl::Status CheckClusterSettings(const proto::Job& job, const ClusterPlan& plan) {
  if (job.launcher().sandbox_nodes() > 0 && !job.sandbox().service().empty()) {
    return BadInput("launcher.sandbox_nodes and sandbox.service each give the job its sandboxes; set only one");
  }
  const bool has_ranks = std::ranges::any_of(plan.roles, [](const PlannedRole& role) { return role.ranks > 1; });
  if (has_ranks && job.launcher().kind() == "kubernetes" && !job.worker().trust_rank_network()) {
    return BadInput("ranks in different pods talk without TLS or a key; if only this job can reach their network, ",
                    "set worker.trust_rank_network = true");
  }
  return absl::OkStatus();
}

std::string Commands(const ClusterPlan& plan) {
  std::string text;
  for (const PlannedRole& role : plan.roles) {
    for (int rank = 0; rank < role.ranks; ++rank) {
      absl::StrAppend(&text, ShellCommand(role.command), role.ranks > 1 ? absl::StrCat(" --rank ", rank) : "", "\n");
    }
  }
  return text;
}

}  // namespace

ClusterPlan PlanCluster(const RunFolder& folder, const proto::Job& job, proto::Run::Kind kind) {
  const proto::Job::Launcher& settings = job.launcher();
  ClusterPlan plan{.run_folder = fs::weakly_canonical(fs::absolute(folder.root)),
                   .settings = settings,
                   .notice = absl::Seconds(job.worker().grace_seconds()) + kNoticeAllowance,
                   .ranks_may_spread = job.worker().trust_rank_network()};
  if (!plan.run_folder.has_filename()) plan.run_folder = plan.run_folder.parent_path();
  plan.name = PlanName(plan.run_folder);
  const std::string program = settings.program().empty() ? DefaultProgram(settings) : settings.program();
  using Kind = PlannedRole::Kind;
  const auto add = [&](PlannedRole role, int default_devices) {
    if (!role.resources.has_devices()) role.resources.set_devices(default_devices);
    role.command = {program, "role", plan.run_folder, role.name};
    role.runs_sandboxes = role.kind == (settings.sandbox_nodes() > 0 ? Kind::kSandbox : Kind::kCoordinator) &&
                          job.sandbox().service().empty();
    plan.roles.push_back(std::move(role));
  };
  add({.kind = Kind::kCoordinator, .name = "coordinator", .resources = settings.coordinator()}, 0);
  for (int i = 0; i < settings.sandbox_nodes(); ++i) {
    add({.kind = Kind::kSandbox, .name = absl::StrCat("sandbox-", i), .resources = settings.sandbox()}, 0);
  }
  for (const PlannedWorker& worker : PlanWorkers(job, kind)) {
    const bool trains = worker.roles != "inference";
    add({.kind = trains ? Kind::kTrainer : Kind::kInference,
         .name = worker.name,
         .ranks = worker.ranks,
         .resources = trains ? settings.trainer() : settings.inference()},
        job.model().device() == "cuda" && worker.url.empty() ? 1 : 0);
  }
  return plan;
}

std::unique_ptr<ClusterManager> ManagerFor(const proto::Job::Launcher& settings) {
  if (settings.kind() == "slurm") return NewSlurm();
  return settings.kind() == "kubernetes" ? NewKubernetes() : nullptr;
}

absl::StatusOr<std::string> DescribeLaunch(const RunFolder& folder, const proto::Job& job, proto::Run::Kind kind) {
  const ClusterPlan plan = PlanCluster(folder, job, kind);
  RETURN_IF_ERROR(CheckClusterSettings(job, plan));
  const std::unique_ptr<ClusterManager> manager = ManagerFor(plan.settings);
  return manager != nullptr ? manager->Describe(plan) : Commands(plan);
}

ServiceLink SharedLink(ServiceLink service, const ClusterPlan& plan) {
  if (service.address.empty()) return service;
  service.shared_state = Submission::ClusterFolder({plan.run_folder}) / "private" / plan.name;
  return service;
}

}  // namespace baton
