// Brings a run's backup level with its folder, while the job runs or not.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "proto/backup.pb.h"
#include "rollout/backup/capture.h"
#include "rollout/backup/pieces.h"
#include "rollout/record/run_folder.h"
#include "storage/object_store.h"

namespace baton::backup {

// A folder has one at a time, which the run's lock or the ledger's must see to. Not thread-safe.
class Writer {
 public:
  // `on_progress` is called often for as long as the store answers.
  Writer(RunFolder folder, std::string location, std::function<void()> on_progress = [] {});

  // After success the backup holds every commit that was made before the call. However the call ends, the store holds
  // a whole backup if it did before. The outcome is left in the folder for ReadStanding.
  absl::Status Round();

 private:
  // What is known of the store. It is learnt afresh after any failure.
  struct Session {
    std::unique_ptr<ObjectStore> store;
    std::unique_ptr<PieceWriter> pieces;
    std::optional<Capturer> capturer;
    std::map<std::string, proto::BackupFile> files;  // The head's, by path.
    std::string seal;                                // Of the head, once this session has written one.
  };

  RunFolder scratch() const { return {folder_.root / "backup.partial"}; }
  absl::Status LoadState();
  absl::Status OpenSession();
  absl::Status TryRound();
  absl::Status StoreFiles(const Capturer::Capture& capture);
  absl::Status StoreHead(int64_t step, int64_t unix_millis);
  absl::Status CollectPieces();

  const RunFolder folder_;
  const std::string location_;
  const std::function<void()> on_progress_;
  std::optional<proto::BackupState> state_;
  std::optional<Session> session_;
};

}  // namespace baton::backup
