#include "tools/cli/record_commands.h"

#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/record/checkpoints.h"
#include "rollout/report/export.h"
#include "rollout/report/summary_text.h"
#include "rollout/verify/verify.h"
#include "storage/blob_store.h"
#include "tools/cluster/cluster_run.h"
#include "tools/launcher/run_lock.h"
#include "trainer/manifest.h"

namespace baton {
namespace {

// The checkpoints and blobs that the run keeps, each with a way to check it.
using KeptFiles = std::map<std::string, std::function<absl::Status()>>;

absl::StatusOr<KeptFiles> ListKeptFiles(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  ASSIGN_OR_RETURN(const RunSummary summary, Summarize(folder, *ledger, /*live=*/false));
  ASSIGN_OR_RETURN(const auto blobs, ledger->ReadBlobIds(summary.progress.first_snapshot()));
  KeptFiles kept;
  for (const proto::Checkpoint& checkpoint : KeptCheckpoints(summary.run, summary.progress)) {
    kept[checkpoint.name()] = [path = folder.checkpoints() / checkpoint.name()] { return VerifyManifest(path); };
  }
  for (const std::string& id : blobs) kept[id] = [&folder, id] { return BlobStore(folder.blobs()).Get(id).status(); };
  return kept;
}

absl::Status VerifyKeptFiles(const RunFolder& folder, Verification& verification) {
  ASSIGN_OR_RETURN(const KeptFiles kept, ListKeptFiles(folder));
  std::map<std::string, absl::Status> damage;
  for (const auto& [name, check] : kept) {
    if (absl::Status status = check(); !status.ok()) damage[name] = std::move(status);
  }
  // A live run may have collected some meanwhile.
  ASSIGN_OR_RETURN(const KeptFiles still_kept, ListKeptFiles(folder));
  for (const auto& [name, status] : damage) {
    if (still_kept.contains(name)) verification.Add("damage", std::string(status.message()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Verification> Verify(const RunFolder& folder) {
  const absl::StatusOr<std::unique_ptr<Ledger>> ledger = Ledger::OpenToRead(folder.ledger());
  if (absl::IsInvalidArgument(ledger.status())) return ledger.status();
  Verification verification;
  if (ledger.ok()) verification = VerifyRecord(**ledger);
  const absl::Status rest = ledger.ok() ? VerifyKeptFiles(folder, verification) : ledger.status();
  if (!rest.ok()) verification.Add("damage", std::string(rest.message()));
  return verification;
}

// The rest of a status is worth having where the cluster's manager cannot be asked.
std::vector<SubmittedRole> ListRoles(const ClusterRun& cluster) {
  const absl::StatusOr<std::vector<SubmittedRole>> roles = cluster.Roles();
  if (roles.ok()) return *roles;
  std::fprintf(stderr, "warning: %s\n", EscapeForTerminal(roles.status().message()).c_str());
  return {};
}

}  // namespace

absl::StatusOr<RunSummary> ReadSummary(const RunFolder& folder, bool live) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  return Summarize(folder, *ledger, live);
}

absl::StatusOr<int> StatusCommand(const RunFolder& folder, bool json) {
  ASSIGN_OR_RETURN(RunSummary summary, ReadSummary(folder, RunLock::IsHeld(folder)));
  ASSIGN_OR_RETURN(const std::optional<ClusterRun> cluster, ClusterRun::Find(folder, summary.run));
  std::vector<JobProcess> processes = RunLock::Processes(folder);
  std::vector<SubmittedRole> roles;
  if (cluster) {
    roles = ListRoles(*cluster);
    summary.live = summary.live || cluster->AwaitsCoordinator(roles);
    std::ranges::move(cluster->Processes(), std::back_inserter(processes));
  }
  Json status = StatusJson(summary);
  std::string text = StatusText(summary);
  status["processes"] = Json::array();
  for (const JobProcess& process : processes) {
    status["processes"].push_back(ToJson(process));
    absl::StrAppendFormat(&text, "  %-12s pid %d on %s\n", process.role, process.pid, EscapeForTerminal(process.host));
  }
  if (cluster) status["roles"] = Json::array();
  for (const SubmittedRole& role : roles) {
    status["roles"].push_back({{"name", role.name}, {"running", role.running}, {"detail", role.detail}});
    text += EscapeForTerminal(absl::StrFormat("  role %-12s %s\n", role.name, role.detail));
  }
  std::fputs((json ? DumpJson(status) + "\n" : text).c_str(), stdout);
  return 0;
}

absl::StatusOr<int> ExportCommand(const RunFolder& folder, const ExportOptions& options, bool json) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  const ExportFormat format = options.format == "atif" ? ExportFormat::kAtif : ExportFormat::kJsonl;
  if (options.out.empty()) {
    RETURN_IF_ERROR(ExportRollouts(*ledger, format, /*as_array=*/json, stdout));
    return 0;
  }
  ASSIGN_OR_RETURN(const uint64_t count, ExportRolloutFiles(*ledger, format, options.out));
  const std::string text = EscapeForTerminal(absl::StrCat("Wrote ", count, " rollouts to ", options.out));
  std::puts((json ? DumpJson({{"out", options.out}, {"rollouts", count}}) : text).c_str());
  return 0;
}

absl::StatusOr<int> VerifyCommand(const RunFolder& folder, bool json) {
  ASSIGN_OR_RETURN(const Verification result, Verify(folder));
  const bool ok = result.violations.empty();
  Json document = {{"ok", ok},
                   {"violations", Json::array()},
                   {"rollouts", result.rollouts},
                   {"sampled_tokens", result.sampled_tokens},
                   {"updates", result.updates}};
  std::string text;
  for (const Violation& violation : result.violations) {
    document["violations"].push_back({{"kind", violation.kind}, {"detail", violation.detail}});
    absl::StrAppend(&text, violation.kind, ": ", violation.detail, "\n");
  }
  absl::StrAppend(&text, folder.root.string(), ": ", ok ? "no" : absl::StrCat(result.violations.size()),
                  " violations in ", result.rollouts, " rollouts, ", result.sampled_tokens, " sampled tokens and ",
                  result.updates, " updates");
  std::puts((json ? DumpJson(document) : EscapeForTerminal(text)).c_str());
  return ok ? 0 : kExitFailure;
}

}  // namespace baton
