#include "rollout/backup/standing.h"

#include "absl/strings/str_cat.h"
#include "base/shell_word.h"
#include "rollout/backup/format.h"
#include "storage/ledger.h"

namespace baton::backup {

std::optional<Standing> ReadStanding(const RunFolder& folder, const proto::Job& job) {
  Standing standing{.location = job.backup().location()};
  if (standing.location.empty()) return std::nullopt;
  const absl::StatusOr<proto::BackupState> state = ReadState(folder);
  if (!state.ok() && !absl::IsNotFound(state.status())) standing.error = state.status().message();
  if (!state.ok() || state->location() != standing.location) return standing;
  standing.name = state->name();
  standing.unix_millis = state->unix_millis();
  standing.is_current =
      state->unix_millis() > 0 && Ledger::ReadCommitMark(folder.ledger()).value_or(0) == state->commit_mark();
  standing.error = state->error();
  return standing;
}

Json ToJson(const Standing& standing) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"location", standing.location},
          {"name", or_null(standing.name)},
          {"time", standing.unix_millis == 0 ? Json() : Json(static_cast<double>(standing.unix_millis) / 1000)},
          {"current", standing.is_current},
          {"error", or_null(standing.error)}};
}

std::string ToText(const Standing& standing, const RunFolder& folder, bool live) {
  std::string text = absl::StrCat("backup at ", standing.location, ": ");
  if (standing.unix_millis == 0) {
    text += "none yet\n";
  } else {
    absl::StrAppend(&text, standing.name, standing.is_current ? ", up to date" : ", as of ",
                    standing.is_current ? "" : TimeText(standing.unix_millis), "\n");
  }
  if (!standing.error.empty()) absl::StrAppend(&text, "its last round failed: ", standing.error, "\n");
  if (!live && (!standing.is_current || !standing.error.empty())) {
    absl::StrAppend(&text, "bring it up to date with: baton backup ", ShellWord(folder.root.string()), "\n");
  }
  return text;
}

}  // namespace baton::backup
