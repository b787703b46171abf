#include "tools/launcher/restart_budget.h"

#include <cstdio>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "storage/ledger.h"

namespace baton {
namespace {

// Changes with each token, command, rollout, step and checkpoint, but not with a mere restart.
absl::StatusOr<std::string> ReadPosition(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger->ReadProgress());
  ASSIGN_OR_RETURN(const std::vector<uint64_t> open, ledger->ReadOpenRollouts());
  int64_t events = 0;
  for (const uint64_t id : open) {
    RETURN_IF_ERROR(ledger->ForEachEvent(id, [&](const proto::RolloutEvent& event) {
      events += !event.has_rebuilt();
      return absl::OkStatus();
    }));
  }
  const int64_t checkpoint = progress.checkpoints().empty() ? 0 : progress.checkpoints().rbegin()->updates();
  return absl::StrCat(events, " ", checkpoint, " ", progress.position().SerializeAsString());
}

}  // namespace

absl::Status RestartBudget::Spend(std::string_view death) {
  ASSIGN_OR_RETURN(const std::string position, ReadPosition(folder_));
  if (std::exchange(last_position_, position) != position) spent_ = 0;
  if (++spent_ > limit_) {
    return absl::AbortedError(absl::StrCat(death, "; giving up after ", limit_, " restarts with no progress"));
  }
  std::fprintf(stderr, "%s; starting another\n", EscapeForTerminal(death).c_str());
  return absl::OkStatus();
}

}  // namespace baton
