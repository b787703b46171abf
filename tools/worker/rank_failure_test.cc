// Ranks that die, fall silent, or are given notice.
#include <csignal>

#include "tools/worker/rank_fixture.h"

namespace baton {
namespace {

using testing::ElementsAre;

constexpr int kKilledRank = 128 + SIGKILL;

class RankFailureTest : public RanksTest {
 protected:
  RankFailureTest() { coordinator_.batches = job_.TwoPhases(); }

  ~RankFailureTest() override {
    if (!go_on_.HasBeenNotified()) go_on_.Notify();
    ranks_.clear();
    server_->Shutdown();
  }

  // Returns with three committed steps and a checkpoint of the second, while rank 0 waits for its next batch.
  void StartAndStall(int size) {
    coordinator_.before_reply = [this](std::string_view call) {
      if (coordinator_.updates == 3 && call == "LeaseBatch" && !stalled_.HasBeenNotified()) {
        stalled_.Notify();
        go_on_.WaitForNotification();
      }
      return grpc::Status::OK;
    };
    StartRanks("trainer", size);
    stalled_.WaitForNotification();
  }

  absl::Notification stalled_;
  absl::Notification go_on_;
};

TEST_F(RankFailureTest, AllLeaveWhenOneIsKilledAndMeetAgainInAnyOrderToRedoTheSameStep) {
  StartAndStall(3);
  ranks_[1].Signal(SIGKILL);
  EXPECT_THAT(ExitCodes(), ElementsAre(kExitPreempted, kKilledRank, kExitPreempted));
  go_on_.Notify();

  // The first to come back finds the files of a whole generation, and is killed in its turn.
  ranks_.clear();
  const fs::path entry = job_.scratch() / "rendezvous/rank-2";
  const std::string stale = ReadFile(entry).value();
  StartRank("trainer", 2, 3);
  while (ReadFile(entry).value() == stale) absl::SleepFor(absl::Milliseconds(10));
  ranks_.clear();
  for (const int rank : {1, 0, 2}) StartRank("trainer", rank, 3);
  EXPECT_THAT(ExitCodes(), testing::Each(0));
  EXPECT_EQ(coordinator_.updates, 6);
  EXPECT_EQ(coordinator_.checksums[3].size(), 1);
}

TEST_F(RankFailureTest, AllLeaveWhenRankZeroIsKilled) {
  StartAndStall(2);
  ranks_[0].Signal(SIGKILL);
  EXPECT_THAT(ExitCodes(), ElementsAre(kKilledRank, kExitPreempted));
}

TEST_F(RankFailureTest, IdleRanksOutlastTheTimeoutAndASilentOneDoesNot) {
  timeout_seconds_ = 4;
  StartAndStall(2);
  EXPECT_EQ(ranks_[0].Wait(absl::Seconds(timeout_seconds_ + 0.5)), std::nullopt);
  ranks_[1].Signal(SIGSTOP);
  EXPECT_EQ(ranks_[0].Wait(), kExitPreempted);
  ranks_[1].Signal(SIGCONT);
  EXPECT_EQ(ranks_[1].Wait(), kExitPreempted);
}

TEST_F(RankFailureTest, ANoticeToAnyRankSavesTheLastStep) {
  StartAndStall(2);
  ranks_[1].Signal(SIGTERM);
  EXPECT_THAT(ExitCodes(), testing::Each(kExitPreempted));
  ASSERT_EQ(coordinator_.checkpoints.back().updates(), 3);
  const fs::path checkpoint = job_.Folder(coordinator_.checkpoints.back().name());
  EXPECT_EQ(Model::Load(checkpoint).value()->Checksum(), coordinator_.published.checksum());
}

TEST_F(RankFailureTest, ADamagedShardSendsAllRanksToTheCheckpointBefore) {
  coordinator_.checkpoints_kept = 2;
  RunRanks("trainer", 2);
  const fs::path last = job_.Folder(coordinator_.checkpoints.back().name());
  fs::resize_file(last / "trainer_state/optimizer-00002-of-00002.safetensors", 100);
  RunRanks("trainer", 2);
  EXPECT_THAT(coordinator_.damage, ElementsAre(testing::HasSubstr("optimizer-00002-of-00002.safetensors is corrupt")));
  EXPECT_EQ(coordinator_.checksums[6].size(), 1);
}

TEST_F(RankFailureTest, RefusesArgumentsThatMakeNoGroup) {
  EXPECT_EQ(StartRank("trainer", 2, 2).Wait(), kExitBadInput);
  EXPECT_EQ(StartRank("inference,trainer", 0, 2).Wait(), kExitBadInput);
}

}  // namespace
}  // namespace baton
