#include "rollout/coordinator/inference_pool.h"

#include "base/testing.h"
#include "rollout/coordinator/leases.h"

namespace baton {
namespace {

struct CountingSink : TokenSink {
  absl::Status OnTokens(const proto::SampledTokens&) override { return absl::OkStatus(); }
  absl::Status OnChatReply(const proto::ChatReply&) override { return absl::UnimplementedError("no chat"); }

  void OnRequestEnded(const absl::Status&) override { ++ended; }
  int ended = 0;
};

proto::WeightVersion Weights(uint64_t version, int64_t updates, uint64_t checksum) {
  proto::WeightVersion weights;
  weights.set_version(version);
  weights.set_updates(updates);
  weights.set_checksum(checksum);
  return weights;
}

class InferencePoolTest : public testing::Test {
 protected:
  InferencePoolTest() {
    pool_.AddWorker(kEpoch, /*has_trainer=*/true,
                    {.send = [this](const auto& command) { requests_ += command.generate_size(); },
                     .end = [this](const absl::Status& status) { ending_ = status; }});
    pool_.Submit({}, 0, sink_);
  }

  absl::Status Load(const proto::WeightVersion& weights) {
    proto::InferenceReport report;
    *report.mutable_loaded() = weights;
    return pool_.OnReport(kEpoch, report);
  }

  int RequestsSent(int64_t updates) {
    pool_.Flush(updates);
    return requests_;
  }

  static constexpr uint64_t kEpoch = 5;
  InferencePool pool_;
  CountingSink sink_;
  int requests_ = 0;
  absl::Status ending_;
};

TEST_F(InferencePoolTest, AWorkerGetsNoRequestUntilItsVersionAndChecksumMatch) {
  EXPECT_EQ(RequestsSent(0), 0);
  pool_.Serve(Weights(2, 1, 77), /*from_trainer=*/true);
  ASSERT_OK(Load(Weights(1, 0, 11)));
  EXPECT_EQ(RequestsSent(1), 0);
  EXPECT_THAT(Load(Weights(2, 1, 78)), StatusIs(absl::StatusCode::kDataLoss));
  EXPECT_EQ(RequestsSent(1), 0);
  ASSERT_OK(Load(Weights(2, 1, 77)));
  EXPECT_EQ(RequestsSent(1), 1);
}

TEST_F(InferencePoolTest, NothingIsSampledWhileTheTrainerRedoesSteps) {
  pool_.Serve(Weights(9, 3, 77), /*from_trainer=*/true);
  ASSERT_OK(Load(Weights(9, 3, 77)));
  EXPECT_EQ(RequestsSent(4), 0);
}

TEST_F(InferencePoolTest, ALostWorkersRequestsGoBackToTheirRollouts) {
  pool_.Serve(Weights(1, 0, 77), /*from_trainer=*/true);
  ASSERT_OK(Load(Weights(1, 0, 77)));
  ASSERT_EQ(RequestsSent(0), 1);
  pool_.RemoveWorker(kEpoch);
  EXPECT_EQ(sink_.ended, 1);
  EXPECT_THAT(ending_, StatusIs(absl::StatusCode::kFailedPrecondition));
  EXPECT_THAT(Load(Weights(1, 0, 77)), StatusIs(absl::StatusCode::kFailedPrecondition));
}

TEST_F(InferencePoolTest, ATransferThatIsCutShortDoesNotAdvanceTheVersion) {
  pool_.Serve(Weights(1, 0, 77), /*from_trainer=*/true);
  ASSERT_OK(Load(Weights(1, 0, 77)));
  pool_.Serve(Weights(3, 1, 78), /*from_trainer=*/true);
  proto::InferenceReport report;
  report.mutable_load_failed()->set_version(2);
  EXPECT_OK(pool_.OnReport(kEpoch, report));
  report.mutable_load_failed()->set_version(3);
  EXPECT_THAT(pool_.OnReport(kEpoch, report), StatusIs(absl::StatusCode::kDataLoss));
  EXPECT_EQ(RequestsSent(1), 0);

  // If it fails on the weights that are published afresh too, the fault is its own.
  pool_.Serve(Weights(4, 1, 78), /*from_trainer=*/true);
  report.mutable_load_failed()->set_version(4);
  EXPECT_THAT(pool_.OnReport(kEpoch, report), StatusIs(absl::StatusCode::kAborted));
}

TEST_F(InferencePoolTest, WeightsThatOnlyTheTrainerHoldsAreNotOfferedToOthers) {
  int loads = 0;
  pool_.AddWorker(kEpoch + 1, /*has_trainer=*/false,
                  {.send = [&](const auto& command) { loads += command.has_load(); }, .end = [](const auto&) {}});
  proto::WeightVersion weights = Weights(1, 0, 77);
  pool_.Serve(weights, /*from_trainer=*/true);
  EXPECT_EQ(loads, 0);
  weights.set_location("folder");
  pool_.Serve(weights, /*from_trainer=*/true);
  EXPECT_EQ(loads, 1);
}

TEST_F(InferencePoolTest, ChunksOfACancelledRequestAreIgnored) {
  pool_.Serve(Weights(1, 0, 77), /*from_trainer=*/true);
  ASSERT_OK(Load(Weights(1, 0, 77)));
  ASSERT_EQ(RequestsSent(0), 1);
  EXPECT_FALSE(pool_.IsIdle(kEpoch));
  pool_.Cancel(sink_);
  proto::InferenceReport report;
  report.add_chunks()->set_request_id(1);
  report.mutable_chunks(0)->set_finish(proto::GenerateChunk::LENGTH);
  EXPECT_OK(pool_.OnReport(kEpoch, report));
  EXPECT_EQ(sink_.ended, 0);
  EXPECT_TRUE(pool_.IsIdle(kEpoch));
}

absl::Time At(int seconds) { return absl::FromUnixSeconds(seconds); }

std::vector<std::string> Lapses(Leases& leases, bool idle, int seconds) {
  std::vector<std::string> causes;
  for (const Leases::Lapse& lapse : leases.Advance([&](uint64_t) { return idle; }, At(seconds))) {
    causes.push_back(absl::StrCat(lapse.epoch, " ", lapse.cause));
    leases.End(lapse.epoch);
  }
  return causes;
}

TEST(LeasesTest, AWorkerThatComesBackFromTheDeadIsRefused) {
  Leases leases(absl::Seconds(60), absl::Hours(1));
  leases.Grant(1, {}, At(0));
  leases.Grant(2, {}, At(0));
  leases.OnHeartbeat(2, [](const auto&) {}, At(1));
  EXPECT_THAT(Lapses(leases, true, 60), testing::ElementsAre("1 stopped answering"));
  EXPECT_THAT(leases.OnWork(1, At(60)), StatusIs(absl::StatusCode::kFailedPrecondition));
  EXPECT_OK(leases.OnWork(2, At(60)));
}

TEST(LeasesTest, HeartbeatsDoNotExcuseWorkThatShowsNoResult) {
  Leases leases(absl::Seconds(60), absl::Seconds(100));
  leases.Grant(1, {}, At(0));
  const auto beat = [&](bool idle, int seconds) {
    leases.OnHeartbeat(1, [](const auto&) {}, At(seconds));
    return Lapses(leases, idle, seconds);
  };
  EXPECT_THAT(beat(true, 500), testing::IsEmpty());
  EXPECT_THAT(beat(false, 599), testing::IsEmpty());
  EXPECT_THAT(beat(false, 600), testing::ElementsAre(testing::HasSubstr("no progress")));
}

TEST(LeasesTest, ANoticeIsSentAtOnceAndOnce) {
  Leases leases(absl::Seconds(60), absl::Hours(1));
  leases.Grant(1, {}, At(0));
  std::vector<bool> notices;
  const auto on_reply = [&](const auto& reply) { notices.push_back(reply->preempted()); };
  leases.OnHeartbeat(1, on_reply, At(0));
  leases.GiveNotice();
  Lapses(leases, true, 0);
  leases.OnHeartbeat(1, on_reply, At(0));
  Lapses(leases, true, 15);
  EXPECT_THAT(notices, testing::ElementsAre(true, false));
}

}  // namespace
}  // namespace baton
