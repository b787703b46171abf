#include <atomic>
#include <thread>

#include "base/files.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/testing.h"
#include "rollout/backup/format.h"
#include "rollout/backup/restore.h"
#include "rollout/backup/standing.h"
#include "rollout/backup/writer.h"
#include "storage/blob_store.h"

namespace baton::backup {
namespace {

using ::testing::HasSubstr;

std::string Noise(uint64_t seed, size_t size) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; i += 8) bytes[i] = static_cast<char>(Scramble(seed * size + i));
  return bytes;
}

// It changes its folder in the order that a job does: a file comes before the commit that names it, and goes after the
// one that gives it up.
class FakeJob {
 public:
  FakeJob(const fs::path& root, const fs::path& location) : folder{root} {
    job.mutable_backup()->set_location(location);
    fs::create_directories(root);
    EXPECT_OK(Ledger::Create(folder.ledger(), {}));
    ledger_ = Ledger::OpenToWrite(folder.ledger()).value();
  }

  // Adds a rollout with a blob, and replaces the checkpoint. Only the last two blobs are kept.
  void Step(size_t blob_bytes = 100, size_t output_bytes = 0) {
    const uint64_t id = progress_.position().next_rollout();
    const BlobStore blobs(folder.blobs());
    proto::RolloutEvent result;
    result.mutable_result()->add_changes()->set_blob(blobs.Put(Noise(id, blob_bytes)).value());
    result.set_image(Noise(id, output_bytes));
    ledger_->Append(id, 0, result);
    proto::RolloutEvent settled;
    settled.mutable_settled();
    ledger_->Append(id, 1, settled);
    for (const char* file : {"a", "inner/b"}) {
      EXPECT_OK(WriteFileAtomically(folder.checkpoints() / absl::StrCat(id) / file, absl::StrCat(file, id)));
    }
    progress_.clear_checkpoints();
    progress_.add_checkpoints()->set_name(absl::StrCat(id));
    progress_.mutable_position()->set_next_rollout(id + 1);
    progress_.set_first_snapshot(id == 0 ? 0 : id - 1);
    ledger_->Put(progress_);
    EXPECT_OK(ledger_->Commit());
    fs::remove_all(folder.checkpoints() / absl::StrCat(id - 1));
    EXPECT_OK(blobs.Collect(ledger_->ReadBlobIds(progress_.first_snapshot()).value(), absl::InfiniteFuture()));
  }

  const RunFolder folder;
  proto::Job job;

 private:
  std::unique_ptr<Ledger> ledger_;
  proto::Progress progress_;
};

class BackupTest : public ::testing::Test {
 protected:
  absl::StatusOr<RunFolder> RestoreLatest() {
    RunFolder folder{scratch_.path() / absl::StrCat("restored-", restorations_++)};
    RETURN_IF_ERROR(CreateFolders(folder.root));
    ASSIGN_OR_RETURN(const std::string name, ChooseBackup(*store_));
    RETURN_IF_ERROR(Restore(*store_, name, folder).status());
    return folder;
  }

  // Restores the backup, and reads all that its ledger names.
  absl::StatusOr<proto::Progress> RestoredProgress() {
    ASSIGN_OR_RETURN(const RunFolder folder, RestoreLatest());
    ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
    ASSIGN_OR_RETURN(proto::Progress progress, ledger->ReadProgress());
    for (uint64_t id = 0; id < progress.position().next_rollout(); ++id) {
      RETURN_IF_ERROR(ledger->ForEachEvent(id, [](const proto::RolloutEvent&) { return absl::OkStatus(); }));
    }
    ASSIGN_OR_RETURN(const auto blobs, ledger->ReadBlobIds(progress.first_snapshot()));
    for (const std::string& id : blobs) RETURN_IF_ERROR(BlobStore(folder.blobs()).Get(id).status());
    for (const proto::Checkpoint& checkpoint : progress.checkpoints()) {
      for (const char* file : {"a", "inner/b"}) {
        EXPECT_THAT(ReadFile(folder.checkpoints() / checkpoint.name() / file), IsOkAndHolds(file + checkpoint.name()));
      }
    }
    return progress;
  }

  std::string name() const { return ReadState(run_.folder).value().name(); }
  fs::path PiecePath(std::string_view bytes) const { return location_ / PiecesFolder(name()) / Sha256Hex(bytes); }
  Standing standing() const { return ReadStanding(run_.folder, run_.job).value(); }

  ScratchFolder scratch_;
  const fs::path location_ = scratch_.path() / "store";
  const std::unique_ptr<ObjectStore> store_ = ObjectStore::Open(location_).value();
  FakeJob run_{scratch_.path() / "run", location_};
  Writer writer_{run_.folder, location_};
  int restorations_ = 0;
};

TEST_F(BackupTest, EveryRoundBesideABusyJobIsWholeAndHoldsTheCommitsBeforeIt) {
  std::atomic<uint64_t> committed = 0;
  std::atomic<uint64_t> allowed = 0;
  // Large records make RocksDB flush and compact meanwhile.
  const std::jthread job([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (committed >= allowed) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        continue;
      }
      run_.Step(100, 600'000);
      ++committed;
    }
  });
  for (int round = 0; round < 6; ++round) {
    const uint64_t before = committed;
    allowed = before + 6;
    ASSERT_OK(writer_.Round());
    ASSERT_OK_AND_ASSIGN(const proto::Progress progress, RestoredProgress());
    EXPECT_GE(progress.position().next_rollout(), before);
  }
}

TEST_F(BackupTest, KeepsLargeBlobsAcrossRoundsAndWritersAndCollectsWhatIsGivenUp) {
  const size_t large = kPieceBytes + 5;
  run_.Step(large);
  ASSERT_OK(writer_.Round());
  run_.Step();
  EXPECT_FALSE(standing().is_current);
  Writer successor(run_.folder, location_);
  ASSERT_OK(successor.Round());
  EXPECT_TRUE(standing().is_current);
  EXPECT_OK(RestoredProgress());
  const fs::path first_piece = PiecePath(Noise(0, large).substr(0, kPieceBytes));
  EXPECT_TRUE(fs::exists(first_piece));
  EXPECT_FALSE(fs::exists(PiecePath("a0")));
  run_.Step();
  ASSERT_OK(successor.Round());
  EXPECT_FALSE(fs::exists(first_piece));
  EXPECT_OK(RestoredProgress());
}

TEST_F(BackupTest, StartsOverInAStoreThatFailedOrWasEmptied) {
  run_.Step();
  ASSERT_OK(writer_.Round());
  fs::remove_all(location_);
  ASSERT_OK(writer_.Round());
  EXPECT_OK(RestoredProgress());
  fs::remove_all(location_);
  ASSERT_OK(WriteFileAtomically(location_, "not a folder"));
  EXPECT_THAT(writer_.Round(), StatusIs(absl::StatusCode::kUnavailable));
  EXPECT_THAT(standing().error, HasSubstr("Not a directory"));
  fs::remove(location_);
  ASSERT_OK(writer_.Round());
  EXPECT_EQ(standing().error, "");
  EXPECT_OK(RestoredProgress());
}

TEST_F(BackupTest, ABlobThatTheRunHasLostStopsNeitherBackupNorRestore) {
  run_.Step();
  fs::remove_all(run_.folder.blobs());
  ASSERT_OK(writer_.Round());
  EXPECT_OK(RestoreLatest());
}

TEST_F(BackupTest, RefusesDamageAndANewerFormat) {
  run_.Step();
  ASSERT_OK(writer_.Round());
  ASSERT_OK(WriteFileAtomically(PiecePath("a0"), "other"));
  EXPECT_THAT(RestoreLatest(), StatusIs(absl::StatusCode::kDataLoss, HasSubstr("checkpoints/0/a: pieces/")));
  fs::remove(PiecePath("a0"));
  EXPECT_THAT(RestoreLatest(), StatusIs(absl::StatusCode::kDataLoss, HasSubstr("lacks a piece of checkpoints/0/a")));
  EXPECT_TRUE(fs::is_empty(scratch_.path() / "restored-1"));

  proto::BackupHead head;
  head.add_files()->set_path("../outside");
  ASSERT_OK(store_->Put(HeadKey(name()), Seal(head)));
  EXPECT_THAT(RestoreLatest(), StatusIs(absl::StatusCode::kDataLoss, HasSubstr("outside a run's folder")));
  ASSERT_OK(store_->Put(HeadKey(name()), Seal(head) + "x"));
  EXPECT_THAT(RestoreLatest(), StatusIs(absl::StatusCode::kDataLoss, HasSubstr("checksum")));
  ASSERT_OK(store_->Put(HeadKey(name()), "baton-backup 2 anything"));
  EXPECT_THAT(RestoreLatest(), IsBadInput("upgrade Baton"));
}

TEST_F(BackupTest, ARestoredRunSucceedsItsOriginUnlessThatGoesOn) {
  run_.Step();
  ASSERT_OK(writer_.Round());
  ASSERT_OK_AND_ASSIGN(const RunFolder restored, RestoreLatest());
  ASSERT_OK(Writer(restored, location_).Round());
  EXPECT_THAT(ChooseBackup(*store_), IsOkAndHolds(ReadState(restored).value().name()));
  std::this_thread::sleep_for(std::chrono::milliseconds(2));  // Heads are dated in milliseconds.
  run_.Step();
  ASSERT_OK(writer_.Round());
  EXPECT_THAT(ChooseBackup(*store_), IsBadInput(name()));
}

TEST_F(BackupTest, RefusesALocationThatWouldBeLostWithTheRun) {
  EXPECT_THAT(Writer(run_.folder, run_.folder.root / "copy").Round(), IsBadInput("inside the run's folder"));
}

}  // namespace
}  // namespace baton::backup
