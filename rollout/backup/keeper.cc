#include "rollout/backup/keeper.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/clock.h"
#include "base/text.h"
#include "rollout/backup/writer.h"

namespace baton::backup {
namespace {

constexpr absl::Duration kLongestSilence = absl::Minutes(2);
constexpr absl::Duration kWaitBeforeTelling = absl::Seconds(3);

// On a terminal it takes the place of the job's live line, which is drawn again below.
void Tell(std::string_view line) {
  absl::FPrintF(stderr, "%s%s\n", ::isatty(STDERR_FILENO) == 1 ? "\r\x1b[K" : "", EscapeForTerminal(line));
}

}  // namespace

Keeper::Keeper(const RunFolder& folder, const proto::Job::Backup& settings)
    : thread_([this, folder, settings] { Run(folder, settings); }) {}

void Keeper::Run(const RunFolder& folder, const proto::Job::Backup& settings) {
  Writer writer(folder, settings.location(), [this] { ++signs_of_life_; });
  for (bool was_failing = false, is_last = false;;) {
    const absl::Status status = writer.Round();
    ++signs_of_life_;
    if (!status.ok() && !was_failing) {
      Tell(absl::StrCat("warning: the backup to ", settings.location(), " is falling behind: ", status.message()));
    }
    if (status.ok() && was_failing) Tell(absl::StrCat("the backup to ", settings.location(), " has caught up"));
    was_failing = !status.ok();
    if (is_last) break;
    is_last = finishing_.WaitForNotificationWithTimeout(absl::Seconds(settings.seconds()));
  }
  finished_.Notify();
}

bool Keeper::Finish(const std::atomic<bool>& give_up) {
  finishing_.Notify();
  absl::Time tell_at = MonotonicNow() + kWaitBeforeTelling;
  absl::Time last_sign = MonotonicNow();
  for (uint64_t signs = signs_of_life_; !finished_.WaitForNotificationWithTimeout(absl::Milliseconds(50));) {
    const absl::Time now = MonotonicNow();
    if (const uint64_t latest = signs_of_life_; std::exchange(signs, latest) != latest) last_sign = now;
    if (give_up || now - last_sign > kLongestSilence) {
      Tell("warning: the backup's last round was given up");
      return false;
    }
    if (now < tell_at) continue;
    Tell("waiting for the backup's last round");
    tell_at = absl::InfiniteFuture();
  }
  return true;
}

}  // namespace baton::backup
