#include "tools/cli/record_commands.h"

#include <cstdio>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/record/checkpoints.h"
#include "rollout/report/export.h"
#include "rollout/report/summary_text.h"
#include "rollout/verify/verify.h"
#include "tools/launcher/run_lock.h"
#include "trainer/manifest.h"

namespace baton {
namespace {

absl::Status VerifyCheckpoints(const RunFolder& folder, Verification& verification) {
  const auto list = [&]() -> absl::StatusOr<std::vector<proto::Checkpoint>> {
    ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(folder, /*live=*/false));
    return KeptCheckpoints(summary.run, summary.progress);
  };
  ASSIGN_OR_RETURN(const std::vector<proto::Checkpoint> kept, list());
  for (const proto::Checkpoint& checkpoint : kept) {
    const absl::Status whole = VerifyManifest(folder.checkpoints() / checkpoint.name());
    if (whole.ok()) continue;
    // A live run may have collected it meanwhile.
    ASSIGN_OR_RETURN(const std::vector<proto::Checkpoint> still_kept, list());
    if (std::ranges::count(still_kept, checkpoint.name(), &proto::Checkpoint::name) > 0) {
      verification.Add("damage", std::string(whole.message()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Verification> Verify(const RunFolder& folder) {
  const absl::StatusOr<std::unique_ptr<Ledger>> ledger = Ledger::OpenToRead(folder.ledger());
  if (absl::IsInvalidArgument(ledger.status())) return ledger.status();
  Verification verification;
  if (ledger.ok()) verification = VerifyRecord(**ledger, BlobStore(folder.blobs()));
  const absl::Status rest = ledger.ok() ? VerifyCheckpoints(folder, verification) : ledger.status();
  if (!rest.ok()) verification.Add("damage", std::string(rest.message()));
  return verification;
}

}  // namespace

absl::StatusOr<RunSummary> ReadSummary(const RunFolder& folder, bool live) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  return Summarize(folder, *ledger, live);
}

absl::StatusOr<int> StatusCommand(const RunFolder& folder, bool json) {
  ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(folder, RunLock::IsHeld(folder)));
  Json status = StatusJson(summary);
  std::string text = StatusText(summary);
  status["processes"] = Json::array();
  for (const JobProcess& process : RunLock::Processes(folder)) {
    status["processes"].push_back(ToJson(process));
    absl::StrAppendFormat(&text, "  %-12s pid %d on %s\n", process.role, process.pid, process.host);
  }
  std::fputs((json ? DumpJson(status) + "\n" : text).c_str(), stdout);
  return 0;
}

absl::StatusOr<int> ExportCommand(const RunFolder& folder, bool json) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  RETURN_IF_ERROR(ExportRollouts(*ledger, /*as_array=*/json, stdout));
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
