#include "tools/launcher/restart_budget.h"

#include <cstdio>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "storage/ledger.h"

namespace baton {

absl::Status RestartBudget::Spend(std::string_view death) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder_.ledger()));
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger->ReadProgress());
  const std::string position =
      absl::StrCat(progress.position().SerializeAsString(),
                   progress.checkpoints().empty() ? 0 : progress.checkpoints().rbegin()->updates());
  if (std::exchange(last_position_, position) != position) spent_ = 0;
  if (++spent_ > limit_) {
    return absl::AbortedError(absl::StrCat(death, "; giving up after ", limit_, " restarts with no progress"));
  }
  std::fprintf(stderr, "%s; starting another\n", EscapeForTerminal(death).c_str());
  return absl::OkStatus();
}

}  // namespace baton
