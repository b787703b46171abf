// The real program, for what only a process has: signals, exit codes and sudden death.
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "absl/synchronization/notification.h"
#include "base/rpc.h"
#include "base/subprocess.h"
#include "base/testing.h"
#include "tools/worker/leasing_coordinator.h"
#include "trainer/manifest.h"
#include "trainer/test_support.h"

namespace baton {
namespace {

constexpr int kKilled = 128 + SIGKILL;

class WorkerProcessTest : public testing::Test {
 protected:
  WorkerProcessTest() {
    job_.spec().mutable_model()->set_random_init(true);
    job_.spec().set_grace_seconds(kEndlessSeconds);
    coordinator_.batches = job_.TwoPhases();
  }

  ~WorkerProcessTest() override {
    test_over_.Notify();
    server_->Shutdown();
  }

  Subprocess StartTrainer() {
    return Subprocess::Spawn({.argv = {"env", "BATON_FAULT_POINTS=" + job_.scratch().string(),
                                       "tools/worker/baton-worker", "--coordinator", address_, "--roles", "trainer"}})
        .value();
  }

  // Returns a worker whose device is busy for good, with three committed steps and a checkpoint of the second. The
  // report of a further checkpoint waits for `accept_report_`.
  Subprocess StartTrainerAndStall() {
    coordinator_.before_reply = [this](std::string_view call) {
      if (coordinator_.updates == 3 && call == "PublishWeights") Stall();
      if (coordinator_.updates == 3 && call == "ReportCheckpoint") {
        reported_.Notify();
        while (!accept_report_ && !test_over_.WaitForNotificationWithTimeout(absl::Milliseconds(2))) continue;
      }
      return grpc::Status::OK;
    };
    Subprocess worker = StartTrainer();
    stalled_.WaitForNotification();
    return worker;
  }

  void Stall() {
    stalled_.Notify();
    test_over_.WaitForNotification();
  }

  TinyJob job_;
  LeasingCoordinator coordinator_{job_.spec()};
  absl::Notification stalled_;
  absl::Notification reported_;
  std::atomic<bool> accept_report_ = false;
  absl::Notification test_over_;
  const std::string address_ = "unix:" + (job_.scratch() / "socket").string();
  const std::unique_ptr<grpc::Server> server_ = *Listen(address_, coordinator_);
};

TEST_F(WorkerProcessTest, ReachesTheSameWeightsWhenKilledAtEachFaultPoint) {
  ASSERT_EQ(StartTrainer().Wait(), 0);
  const auto unbroken = coordinator_.checksums;
  coordinator_.checkpoints.clear();
  for (const char* point : {"checkpoint-partial", "checkpoint-written", "checkpoint-reported", "step-computed",
                            "step-committed", "weights-written", "weights-published"}) {
    ASSERT_OK(WriteFileAtomically(job_.scratch() / absl::StrCat("trainer-", point), ""));
    ASSERT_EQ(StartTrainer().Wait(), kKilled) << point;
  }
  ASSERT_EQ(StartTrainer().Wait(), 0);
  EXPECT_EQ(coordinator_.checksums, unbroken);
  EXPECT_THAT(job_.Folders(), testing::ElementsAre("update-000006-epoch-9"));
}

TEST_F(WorkerProcessTest, LeavesOnASignalBeforeItHasJoined) {
  coordinator_.before_reply = [this](std::string_view) {
    Stall();
    return grpc::Status::OK;
  };
  Subprocess worker = StartTrainer();
  stalled_.WaitForNotification();
  EXPECT_THAT(ReadFile(absl::StrCat("/proc/", worker.pid(), "/comm")), IsOkAndHolds("baton-trainer\n"));
  worker.Signal(SIGINT);
  EXPECT_EQ(worker.Wait(), kExitPreempted);
}

TEST_F(WorkerProcessTest, TakesASignalAndTheCoordinatorsNoticeAsOneAndSaves) {
  Subprocess worker = StartTrainerAndStall();
  coordinator_.preempt = true;
  reported_.WaitForNotification();
  coordinator_.beat_after_notice.WaitForNotification();
  worker.Signal(SIGTERM);
  EXPECT_EQ(worker.Wait(absl::Milliseconds(50)), std::nullopt);
  accept_report_ = true;
  EXPECT_EQ(worker.Wait(), kExitPreempted);
  EXPECT_EQ(coordinator_.checkpoints.back().updates(), 3);
  EXPECT_OK(VerifyManifest(job_.Folder(coordinator_.checkpoints.back().name())));
}

TEST_F(WorkerProcessTest, GivesUpItsCheckpointOnCtrlCButNotOnASecondSigterm) {
  Subprocess worker = StartTrainerAndStall();
  worker.Signal(SIGTERM);
  reported_.WaitForNotification();
  worker.Signal(SIGTERM);
  EXPECT_EQ(worker.Wait(absl::Milliseconds(50)), std::nullopt);
  worker.Signal(SIGINT);
  EXPECT_EQ(worker.Wait(), kExitPreempted);
}

TEST_F(WorkerProcessTest, GivesUpItsCheckpointWhenTheGraceEnds) {
  job_.spec().set_grace_seconds(0.3);
  Subprocess worker = StartTrainerAndStall();
  worker.Signal(SIGTERM);
  EXPECT_EQ(worker.Wait(), kExitPreempted);
}

TEST_F(WorkerProcessTest, WritesNothingWithoutGrace) {
  job_.spec().set_grace_seconds(0);
  Subprocess worker = StartTrainerAndStall();
  worker.Signal(SIGTERM);
  EXPECT_EQ(worker.Wait(), kExitPreempted);
  EXPECT_EQ(coordinator_.checkpoints.back().updates(), 2);
  EXPECT_FALSE(fs::exists(absl::StrCat("/dev/shm/__KMP_REGISTERED_LIB_", worker.pid(), "_", ::getuid())));
}

}  // namespace
}  // namespace baton
