#include "rollout/coordinator/inference_pool.h"

#include "base/testing.h"
#include "rollout/coordinator/leases.h"

namespace baton {
namespace {

struct CountingSink : TokenSink {
  absl::Status OnTokens(const proto::SampledTokens&) override { return absl::OkStatus(); }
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
    pool_.AddWorker(kEpoch, {.send = [this](const auto& command) { requests_ += command.generate_size(); },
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
  pool_.Serve(Weights(2, 1, 77));
  ASSERT_OK(Load(Weights(1, 0, 11)));
  EXPECT_EQ(RequestsSent(1), 0);
  EXPECT_THAT(Load(Weights(2, 1, 78)), StatusIs(absl::StatusCode::kDataLoss));
  EXPECT_EQ(RequestsSent(1), 0);
  ASSERT_OK(Load(Weights(2, 1, 77)));
  EXPECT_EQ(RequestsSent(1), 1);
}

TEST_F(InferencePoolTest, NothingIsSampledWhileTheTrainerRedoesSteps) {
  pool_.Serve(Weights(9, 3, 77));
  ASSERT_OK(Load(Weights(9, 3, 77)));
  EXPECT_EQ(RequestsSent(4), 0);
}

TEST_F(InferencePoolTest, ALostWorkersRequestsGoBackToTheirRollouts) {
  pool_.Serve(Weights(1, 0, 77));
  ASSERT_OK(Load(Weights(1, 0, 77)));
  ASSERT_EQ(RequestsSent(0), 1);
  pool_.RemoveWorker(kEpoch);
  EXPECT_EQ(sink_.ended, 1);
  EXPECT_THAT(ending_, StatusIs(absl::StatusCode::kFailedPrecondition));
  EXPECT_THAT(Load(Weights(1, 0, 77)), StatusIs(absl::StatusCode::kFailedPrecondition));
}

TEST(LeasesTest, AWorkerThatComesBackFromTheDeadIsRefused) {
  Leases leases;
  const absl::Time start;
  leases.Grant(1, start);
  leases.Grant(2, start);
  ASSERT_OK(leases.Renew(2, start + absl::Seconds(1)));
  EXPECT_THAT(leases.Expire(start + Leases::kTimeToLive), testing::ElementsAre(1));
  EXPECT_THAT(leases.Renew(1, start + Leases::kTimeToLive), StatusIs(absl::StatusCode::kFailedPrecondition));
  EXPECT_OK(leases.Renew(2, start + Leases::kTimeToLive));
}

}  // namespace
}  // namespace baton
