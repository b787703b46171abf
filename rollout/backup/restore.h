// Making a run's folder from a backup.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/backup.pb.h"
#include "rollout/record/run_folder.h"
#include "storage/object_store.h"

namespace baton::backup {

// The name of the one backup in the store that no other continues. If there is none, or there are several, the error
// is InvalidArgument and lists them.
absl::StatusOr<std::string> ChooseBackup(ObjectStore& store);

// Gives `folder`, which the caller has locked and which holds no run, a ledger and the files that it names. The ledger
// appears last. It only reads the store, and returns the head that it restored.
absl::StatusOr<proto::BackupHead> Restore(ObjectStore& store, const std::string& name, const RunFolder& folder);

}  // namespace baton::backup
