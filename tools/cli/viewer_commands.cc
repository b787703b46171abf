#include "tools/cli/viewer_commands.h"

#include <csignal>
#include <cstdio>

#include "base/host_name.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/diagnosis/diagnosis_report.h"
#include "tools/launcher/run_lock.h"
#include "tools/launcher/signal_queue.h"
#include "tools/viewer/viewer.h"

namespace baton {

absl::StatusOr<int> UiCommand(const RunFolder& folder, std::optional<int> port, bool json) {
  QueueSignals();
  ASSIGN_OR_RETURN(const std::unique_ptr<viewer::Viewer> viewer, viewer::Viewer::Start(folder, port));
  const std::string url = absl::StrCat("http://127.0.0.1:", viewer->port(), "/");
  const std::string keyed_url = absl::StrCat(url, "#/?key=", viewer->key());
  const std::string text = absl::StrCat(folder.root.string(), " is at ", url, "\n", "  From another machine:  ssh -L ",
                                        viewer->port(), ":127.0.0.1:", viewer->port(), " ", HostName(), "\n",
                                        "  For other users:       ", keyed_url, "\n", "Ctrl-C stops the viewer.");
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
