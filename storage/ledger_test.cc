#include "storage/ledger.h"

#include <rocksdb/db.h>

#include "base/files.h"
#include "base/testing.h"

namespace baton {
namespace {

class LedgerTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(Ledger::Create(folder_, {}));
    ASSERT_OK_AND_ASSIGN(writer_, Ledger::OpenToWrite(folder_));
  }

  std::vector<uint64_t> OpenRollouts() { return *(*Ledger::OpenToRead(folder_))->ReadOpenRollouts(); }

  fs::path NewestLog() const {
    fs::path newest;
    for (const fs::path& file : fs::directory_iterator(folder_)) {
      if (file.extension() == ".log") newest = std::max(newest, file);
    }
    return newest;
  }

  void CommitRollouts(int count) {
    for (int id = 0; id < count; ++id) {
      writer_->Append(id, 0, {});
      ASSERT_OK(writer_->Commit());
    }
    writer_.reset();
  }

  ScratchFolder scratch_;
  fs::path folder_ = scratch_.path() / "ledger";
  std::unique_ptr<Ledger> writer_;
};

TEST_F(LedgerTest, ReadersSeeCommitsAndNothingStaged) {
  proto::RolloutEvent settled;
  settled.mutable_settled()->set_trained_at_step(1);
  for (const uint64_t id : {9, 10, 100}) writer_->Append(id, 0, {});
  EXPECT_THAT(OpenRollouts(), testing::IsEmpty());
  ASSERT_OK(writer_->Commit());
  writer_->Append(10, 1, settled);
  EXPECT_THAT(OpenRollouts(), testing::ElementsAre(9, 10, 100));
  ASSERT_OK(writer_->Commit());
  EXPECT_THAT(OpenRollouts(), testing::ElementsAre(9, 100));
}

TEST_F(LedgerTest, HasOneWriter) {
  EXPECT_THAT(Ledger::OpenToWrite(folder_), StatusIs(absl::StatusCode::kUnavailable));
}

TEST_F(LedgerTest, AGapInARolloutIsDamage) {
  writer_->Append(1, 0, {});
  writer_->Append(1, 2, {});
  ASSERT_OK(writer_->Commit());
  const auto ignore = [](const proto::RolloutEvent&) { return absl::OkStatus(); };
  EXPECT_THAT(writer_->ForEachEvent(1, ignore), StatusIs(absl::StatusCode::kDataLoss));
  EXPECT_THAT(writer_->ForEachEvent(2, ignore), StatusIs(absl::StatusCode::kDataLoss));
}

TEST_F(LedgerTest, ATornLastWriteIsForgotten) {
  CommitRollouts(3);
  fs::resize_file(NewestLog(), fs::file_size(NewestLog()) - 5);
  EXPECT_THAT(OpenRollouts(), testing::ElementsAre(0, 1));
  ASSERT_OK_AND_ASSIGN(writer_, Ledger::OpenToWrite(folder_));
  CommitRollouts(9);
  ASSERT_OK_AND_ASSIGN(writer_, Ledger::OpenToWrite(folder_));
  EXPECT_TRUE(writer_->lost_commits());
  writer_->ForgetLostCommits();
  ASSERT_OK(writer_->Commit());
  EXPECT_FALSE((*Ledger::OpenToRead(folder_))->lost_commits());
}

TEST_F(LedgerTest, AGarbledWriteIsHarmlessOnlyIfItWasNeverAcknowledged) {
  writer_->Append(7, 0, {});
  ASSERT_OK(writer_->Commit());
  ASSERT_OK_AND_ASSIGN(const std::string earlier_mark, ReadFile(folder_ / "COMMITTED"));
  CommitRollouts(1);
  ASSERT_OK_AND_ASSIGN(std::string log, ReadFile(NewestLog()));
  log[log.size() - 3] ^= 1;
  ASSERT_OK(WriteFileAtomically(NewestLog(), log));
  EXPECT_THAT(Ledger::OpenToWrite(folder_), StatusIs(absl::StatusCode::kDataLoss));

  ASSERT_OK(WriteFileAtomically(folder_ / "COMMITTED", earlier_mark));
  EXPECT_THAT(OpenRollouts(), testing::ElementsAre(7));
  ASSERT_OK_AND_ASSIGN(writer_, Ledger::OpenToWrite(folder_));
  EXPECT_FALSE(writer_->lost_commits());
  CommitRollouts(2);
  EXPECT_THAT(OpenRollouts(), testing::ElementsAre(0, 1, 7));
}

TEST_F(LedgerTest, KnowsWhichBlobsItsRolloutsName) {
  proto::RolloutEvent event;
  event.mutable_setup()->add_changes()->set_blob("old");
  writer_->Append(9, 1, event);
  event.mutable_result()->add_changes()->set_blob("new");
  writer_->Append(10, 2, event);
  event.mutable_harness_step()->mutable_result()->add_changes()->set_blob("step");
  writer_->Append(8, 1, event);
  ASSERT_OK(writer_->Commit());
  EXPECT_THAT(writer_->ReadBlobIds(0), IsOkAndHolds(testing::UnorderedElementsAre("old", "new", "step")));
  EXPECT_THAT(writer_->ReadBlobIds(10), IsOkAndHolds(testing::ElementsAre("new")));
}

TEST_F(LedgerTest, DamageBeforeLaterCommitsIsReported) {
  CommitRollouts(10);
  ASSERT_OK_AND_ASSIGN(std::string log, ReadFile(NewestLog()));
  log[log.find("event/000000000004")] ^= 1;
  ASSERT_OK(WriteFileAtomically(NewestLog(), log));
  EXPECT_THAT(Ledger::OpenToRead(folder_), StatusIs(absl::StatusCode::kDataLoss));
  EXPECT_THAT(Ledger::OpenToWrite(folder_), StatusIs(absl::StatusCode::kDataLoss));
}

TEST_F(LedgerTest, RefusesANewerFormat) {
  writer_.reset();
  std::unique_ptr<rocksdb::DB> db;
  ASSERT_TRUE(rocksdb::DB::Open(rocksdb::Options(), folder_, &db).ok());
  ASSERT_TRUE(db->Put({}, "format", "2").ok());
  db.reset();
  EXPECT_THAT(Ledger::OpenToRead(folder_), IsBadInput("has format 2, but this Baton reads up to 1"));
  EXPECT_THAT(Ledger::OpenToWrite(folder_), IsBadInput("upgrade Baton"));
}

}  // namespace
}  // namespace baton
