#include "tools/cli/viewer_commands.h"

#include <csignal>
#include <cstdio>

#include "absl/strings/strip.h"
#include "base/host_name.h"
#include "base/status.h"
#include "base/text.h"
#include "base/tls.h"
#include "rollout/diagnosis/diagnosis_report.h"
#include "tools/launcher/run_lock.h"
#include "tools/launcher/signal_queue.h"
#include "tools/viewer/viewer.h"

namespace baton {

absl::StatusOr<int> UiCommand(const RunFolder& folder, const UiOptions& options, bool json) {
  QueueSignals();
  ASSIGN_OR_RETURN(const std::optional<TlsIdentity> tls,
                   LoadOptionalTlsIdentity(options.tls_cert, options.tls_key, "--tls-cert and --tls-key"));
  ASSIGN_OR_RETURN(const std::unique_ptr<viewer::Viewer> viewer,
                   viewer::Viewer::Start(folder, {.host = options.host, .port = options.port, .tls = tls}));
  const bool is_everywhere = options.host == "0.0.0.0" || options.host == "::";
  const std::string url = HttpOrigin(is_everywhere ? HostName() : options.host, viewer->port(), tls.has_value()) + "/";
  const std::string keyed_url = absl::StrCat(url, "#/?key=", viewer->key());
  std::string text = absl::StrCat(folder.root.string(), " is at ", tls ? keyed_url : url, "\n");
  if (!tls) {
    absl::StrAppend(&text, "  From another machine:  ssh -L ", viewer->port(), ":",
                    absl::StripSuffix(absl::StripPrefix(url, "http://"), "/"), " ", HostName(), "\n",
                    "  For other users:       ", keyed_url, "\n");
  }
  text += "Ctrl-C stops the viewer.";
  const Json document = {{"url", url}, {"port", viewer->port()}, {"key", viewer->key()}, {"url_with_key", keyed_url}};
  std::puts((json ? DumpJson(document) : EscapeForTerminal(text)).c_str());
  std::fflush(stdout);
  while (true) {
    const std::optional<ReceivedSignal> signal = NextSignal(absl::Hours(1));
    if (signal && signal->number != SIGCHLD) return 0;
  }
}

absl::StatusOr<int> DiagnoseCommand(const RunFolder& folder, bool json) {
  const bool live = RunLock::IsHeld(folder);
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  ASSIGN_OR_RETURN(const RunHistory history, ReadHistory(folder, *ledger, live));
  const Diagnosis diagnosis = Diagnose(history);
  const std::string text =
      json ? DumpJson(DiagnosisJson(history.summary, diagnosis)) + "\n" : DiagnosisText(history.summary, diagnosis);
  std::fputs(text.c_str(), stdout);
  return 0;
}

}  // namespace baton
