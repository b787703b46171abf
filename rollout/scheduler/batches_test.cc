#include "rollout/scheduler/batches.h"

#include "base/files.h"
#include "base/testing.h"
#include "google/protobuf/text_format.h"
#include "rollout/record/staleness.h"
#include "rollout/record/statistics.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

TEST(AdvantagesTest, CentresEachGroupAndScalesAsAsked) {
  const std::vector<std::optional<double>> rewards = {1, 0, 0, 0.1, 0.1, 0.1};
  const auto near = [](const std::vector<float>& expected) { return Pointwise(FloatNear(1e-4), expected); };
  EXPECT_THAT(Advantages(rewards, 3, "mean"), near({0.66667, -0.33333, -0.33333, 0, 0, 0}));
  EXPECT_THAT(Advantages(rewards, 3, "group_std"), near({1.1547, -0.57735, -0.57735, 0, 0, 0}));
  EXPECT_THAT(Advantages(rewards, 3, "batch_std"), near({1.72324, -0.86162, -0.86162, 0, 0, 0}));
  EXPECT_THAT(Advantages({0.1, 0.1, 0.1}, 3, "group_std"), ElementsAre(0, 0, 0));
  EXPECT_THAT(Advantages({1, 0}, 1, "group_std"), ElementsAre(0, 0));
}

TEST(AdvantagesTest, LeavesMaskedRolloutsOutOfTheBaseline) {
  EXPECT_THAT(Advantages({std::nullopt, 1, 0}, 3, "mean"), ElementsAre(0, 0.5, -0.5));
  EXPECT_THAT(Advantages({std::nullopt, 0, 0}, 3, "batch_std"), ElementsAre(0, 0, 0));
  EXPECT_THAT(Advantages({std::nullopt, std::nullopt}, 2, "group_std"), ElementsAre(0, 0));
}

TEST(LearningRateTest, WarmsUpAndThenDecaysTowardATenth) {
  EXPECT_DOUBLE_EQ(LearningRate(2, 1, 14, 4, "linear"), 0.5);
  EXPECT_DOUBLE_EQ(LearningRate(2, 5, 14, 4, "linear"), 2);
  EXPECT_DOUBLE_EQ(LearningRate(2, 14, 14, 4, "linear"), 0.38);
  EXPECT_DOUBLE_EQ(LearningRate(2, 10, 14, 4, "cosine"), 1.1);
  EXPECT_DOUBLE_EQ(LearningRate(2, 14, 14, 4, "constant"), 2);
  EXPECT_DOUBLE_EQ(LearningRate(2, 1, 1, 0, "cosine"), 2);
}

TEST(PassAtKTest, IsTheChanceThatADrawHoldsAPass) {
  EXPECT_DOUBLE_EQ(PassAtK(4, 1, 1), 0.25);
  EXPECT_DOUBLE_EQ(PassAtK(4, 2, 2), 5.0 / 6);
  EXPECT_DOUBLE_EQ(PassAtK(4, 1, 4), 1);
  EXPECT_DOUBLE_EQ(PassAtK(4, 0, 4), 0);
}

TEST(BuildBatchTest, TrainsTheSampledIdsWithOneRoutingRowForEachPosition) {
  const ScratchFolder scratch;
  ASSERT_OK(Ledger::Create(scratch.path() / "ledger", {}));
  ASSERT_OK_AND_ASSIGN(const auto ledger, Ledger::OpenToWrite(scratch.path() / "ledger"));
  uint32_t position = 0;
  for (const char* text : {
           "dispatched {}",
           "context { tokens: [10, 11] }",
           "sampled { tokens: 12 logprobs: -1 top_p_sizes: 3 weight_version: 1"
           "          routing { positions: 2 experts: [0, 1] } }",
           "sampled { tokens: 13 logprobs: -2 top_p_sizes: 4 weight_version: 2"
           "          routing { first_position: 2 positions: 1 experts: 2 } }",
           "reply {}",
           "context { tokens: 14 }",
           "sampled { tokens: 15 logprobs: -3 top_p_sizes: 5 weight_version: 2"
           "          routing { first_position: 3 positions: 2 experts: [3, 4] } }",
           "reply {}",
           "context { tokens: 16 }",
       }) {
    proto::RolloutEvent event;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &event));
    ledger->Append(7, position++, event);
  }
  ASSERT_OK(ledger->Commit());

  proto::Update update;
  update.mutable_batch()->mutable_sampling()->set_top_p(0.9);
  update.add_rollouts(7);
  update.add_advantages(0.5);
  update.add_stale_prefixes(0);
  ASSERT_OK_AND_ASSIGN(const proto::Batch batch, BuildBatch(update, *ledger));
  const proto::TrainingSequence& sequence = batch.sequences(0);
  EXPECT_THAT(sequence.tokens(), ElementsAre(10, 11, 12, 13, 14, 15));
  EXPECT_THAT(sequence.loss_weights(), ElementsAre(0, 0, 1, 1, 0, 1));
  EXPECT_THAT(sequence.logprobs(), ElementsAre(0, 0, -1, -2, 0, -3));
  EXPECT_THAT(sequence.top_p_sizes(), ElementsAre(0, 0, 3, 4, 0, 5));
  EXPECT_THAT(sequence.routing().experts(), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_EQ(sequence.advantage(), 0.5);

  // Version 1 holds 3 updates and version 2 holds 4, so for update 6 their tokens are 2 steps and 1 step stale.
  for (const int version : {1, 2}) {
    proto::WeightVersion weights;
    weights.set_version(version);
    weights.set_updates(version + 2);
    ledger->Put(weights);
  }
  ASSERT_OK(ledger->Commit());
  const auto mask = [&](int max_staleness) {
    StalenessMeter meter(*ledger, /*update=*/6, max_staleness);
    update.set_stale_prefixes(0, *meter.Add(ReadRollout(*ledger, 7)->sequence));
    EXPECT_EQ(meter.max(), 2);
    EXPECT_DOUBLE_EQ(meter.mean(), 4.0 / 3);
    EXPECT_DOUBLE_EQ(meter.masked_fraction(), max_staleness == 0 ? 1 : (2 - max_staleness) / 3.0);
    return BuildBatch(update, *ledger)->sequences(0).loss_weights();
  };
  EXPECT_THAT(mask(2), ElementsAre(0, 0, 1, 1, 0, 1));
  EXPECT_THAT(mask(1), ElementsAre(0, 0, 0, 1, 0, 1));
  EXPECT_THAT(mask(0), ElementsAre(0, 0, 0, 0, 0, 0));

  // A worker that repeats a position's routing is refused, and the rollout stays as it was.
  ASSERT_OK_AND_ASSIGN(Rollout rollout, ReadRollout(*ledger, 7));
  proto::RolloutEvent repeated;
  ASSERT_TRUE(
      google::protobuf::TextFormat::ParseFromString("sampled { tokens: 17 logprobs: -1 weight_version: 3 routing { "
                                                    "first_position: 4 positions: 3 experts: [9, 9, 9] }}",
                                                    &repeated));
  EXPECT_THAT(rollout.Apply(repeated), StatusIs(absl::StatusCode::kFailedPrecondition));
  EXPECT_EQ(rollout.sequence.size(), 7);

  // The audit's mask covers every token.
  for (const char* text : {"stopped {}", "verdict { reward: 1 review { flagged: true masked: true } }"}) {
    proto::RolloutEvent event;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &event));
    ledger->Append(7, position++, event);
  }
  ASSERT_OK(ledger->Commit());
  EXPECT_THAT(mask(2), ElementsAre(0, 0, 0, 0, 0, 0));
}

TEST(BuildBatchTest, TrainsEverySequenceOfARolloutWithItsOwnMask) {
  const ScratchFolder scratch;
  ASSERT_OK(Ledger::Create(scratch.path() / "ledger", {}));
  ASSERT_OK_AND_ASSIGN(const auto ledger, Ledger::OpenToWrite(scratch.path() / "ledger"));
  uint32_t position = 0;
  for (const char* text : {
           "dispatched {}",
           "context { tokens: 10 } ",
           "sampled { tokens: 11 logprobs: -1 weight_version: 1 }",
           "reply {}",
           "context { tokens: 20 sequence: 1 }",
           "sampled { tokens: [21, 22] logprobs: [-2, -3] weight_version: 1 }",
           "reply {}",
           "context { tokens: 12 }",
           "sampled { tokens: 13 logprobs: -4 weight_version: 1 }",
       }) {
    proto::RolloutEvent event;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &event));
    ledger->Append(7, position++, event);
  }
  ASSERT_OK(ledger->Commit());
  proto::Update update;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      "rollouts: 7 advantages: 0.5 stale_prefixes: 0 later_stale_prefixes { key: 7 value { positions: 2 } }", &update));
  ASSERT_OK_AND_ASSIGN(const proto::Batch batch, BuildBatch(update, *ledger));
  ASSERT_EQ(batch.sequences_size(), 2);
  EXPECT_THAT(batch.sequences(0).tokens(), ElementsAre(10, 11, 12, 13));
  EXPECT_THAT(batch.sequences(0).loss_weights(), ElementsAre(0, 1, 0, 1));
  EXPECT_THAT(batch.sequences(1).tokens(), ElementsAre(20, 21, 22));
  EXPECT_THAT(batch.sequences(1).logprobs(), ElementsAre(0, -2, -3));
  EXPECT_THAT(batch.sequences(1).loss_weights(), ElementsAre(0, 0, 1));
  EXPECT_EQ(batch.sequences(1).advantage(), 0.5);
}

}  // namespace
}  // namespace baton
