#include "tools/cli/backup_commands.h"

#include <cstdio>

#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/backup/format.h"
#include "rollout/backup/restore.h"
#include "rollout/backup/writer.h"
#include "rollout/job/toml_schema.h"
#include "rollout/monitor/tensorboard_log.h"
#include "rollout/record/checkpoints.h"
#include "rollout/report/metrics_log.h"
#include "tools/cli/record_commands.h"
#include "tools/launcher/new_run.h"

namespace baton {
namespace {

// A resumed job would write them, but a finished one is never resumed.
absl::Status WriteDerivedFiles(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  ASSIGN_OR_RETURN(const proto::Run run, ledger->ReadRun());
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger->ReadProgress());
  RETURN_IF_ERROR(WriteFileAtomically(folder.job(), FormatToml(run.job())));
  RETURN_IF_ERROR(LinkModel(folder, KeptCheckpoints(run, progress)));
  RETURN_IF_ERROR(MetricsLog(folder, run).CatchUp(*ledger, /*evaluation_follows=*/false));
  return TensorBoardLog(folder, run).CatchUp(*ledger);
}

}  // namespace

absl::StatusOr<int> BackupCommand(const RunFolder& folder, bool json) {
  {
    ASSIGN_OR_RETURN(const RunLock lock, RunLock::Acquire(folder));
    ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(folder, /*live=*/false));
    const std::string& location = summary.run.job().backup().location();
    if (location.empty()) {
      return BadInput(folder.root.string(), " has no backup.location; `baton resume --set` gives it one");
    }
    backup::Writer writer({fs::canonical(folder.root)}, location);
    RETURN_IF_ERROR(WithContext(writer.Round(), "the backup to " + location));
  }
  return StatusCommand(folder, json);
}

absl::StatusOr<int> RestoreCommand(const RestoreOptions& options, bool json) {
  const RunFolder folder{options.out};
  RETURN_IF_ERROR(CheckUnused(folder));
  ASSIGN_OR_RETURN(const std::unique_ptr<ObjectStore> store, ObjectStore::Open(options.location));
  std::string name = options.name;
  if (name.empty()) {
    ASSIGN_OR_RETURN(name, WithContext(backup::ChooseBackup(*store), options.location));
  }
  {
    ASSIGN_OR_RETURN(const RunLock lock, LockNewRun(folder));
    ASSIGN_OR_RETURN(const proto::BackupHead head,
                     WithContext(backup::Restore(*store, name, folder), options.location));
    RETURN_IF_ERROR(WriteDerivedFiles(folder));
    const std::string line =
        absl::StrCat("restored ", name, ": ", head.folder(), " as of ", backup::TimeText(head.unix_millis()));
    std::fprintf(stderr, "%s\n", EscapeForTerminal(line).c_str());
  }
  return StatusCommand(folder, json);
}

}  // namespace baton
