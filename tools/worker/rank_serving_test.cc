// Several inference ranks against one.
#include <algorithm>
#include <cstdio>

#include "inference/engine.h"
#include "inference/test_support.h"
#include "model/model.h"
#include "model/trained_weights.h"
#include "tools/worker/rank_fixture.h"

namespace baton {
namespace {

class InferenceRanksTest : public RanksTest {
 protected:
  InferenceRanksTest() { job_.spec().clear_trainer(); }

  static proto::InferenceReport Load(ServeStream& stream, const fs::path& location = {}, uint64_t checksum = 0) {
    proto::InferenceCommand command;
    command.mutable_load()->set_version(1);
    command.mutable_load()->set_location(location);
    command.mutable_load()->set_checksum(checksum);
    stream.Write(command);
    proto::InferenceReport report;
    EXPECT_TRUE(stream.Read(&report));
    return report;
  }

  // Returns the tokens, log-probabilities and routing of three requests at once, as text with all their digits.
  static std::string Sample(ServeStream& stream) {
    proto::InferenceCommand command;
    for (int id = 0; id < 3; ++id)
      *command.add_generate() = MakeRequest(id, std::vector<int32_t>(1 + 9 * id, 5 + id), 8);
    stream.Write(command);
    std::vector<proto::GenerateChunk> results(3);
    const auto finished = [](const proto::GenerateChunk& result) { return result.finish() != result.NOT_FINISHED; };
    for (proto::InferenceReport report; !std::ranges::all_of(results, finished) && stream.Read(&report);) {
      for (const proto::GenerateChunk& chunk : report.chunks()) AppendChunk(chunk, results[chunk.request_id()]);
    }
    std::string text;
    for (const proto::GenerateChunk& result : results) {
      EXPECT_EQ(result.sampled().logprobs_size(), 8) << result.error();
      absl::StrAppend(&text, result);
    }
    return text;
  }
};

TEST_F(InferenceRanksTest, TwoAndFourRanksSampleWhatOneDoesFromPackedWeightsWithDrafts) {
  UseGoldenModel();
  job_.spec().mutable_engine()->set_draft_tokens(3);
  const uint64_t checksum = Model::Load(kGoldenModel).value()->Checksum();
  std::vector<std::string> samples;
  coordinator_.serve = [&](ServeStream& stream) {
    EXPECT_EQ(Load(stream).loaded().checksum(), checksum);
    samples.push_back(Sample(stream));
  };
  for (const int ranks : {1, 2, 4}) RunRanks("inference", ranks);
  EXPECT_THAT(samples, testing::AllOf(testing::SizeIs(3), testing::Each(samples.at(0))));
}

TEST_F(InferenceRanksTest, LoadPublishedWeightsAndAdaptersAndSurviveOnesThatOnlyRankOneCannotRead) {
  job_.settings();  // With a trainer, weights are not packed.
  const fs::path whole = job_.scratch() / "whole", broken = job_.scratch() / "broken", lora = job_.scratch() / "lora";
  const auto model = Model::Load(job_.spec().model().folder(), {.random_init = true, .seed = 5}).value();
  const uint64_t whole_checksum = model->Checksum();
  ASSERT_OK(model->Save(whole));
  const at::Tensor last_expert = model->weights().expert_groups().back().experts.back().down->weight->value;
  const at::Tensor sound = last_expert.clone();
  last_expert.fill_(NAN);
  ASSERT_OK(model->Save(broken));
  last_expert.copy_(sound);
  ASSERT_OK(model->AttachLora({.rank = 2, .alpha = 4}));
  for (const Parameter* adapter : model->TrainableParameters()) adapter->value.detach().add_(0.1);
  ASSERT_OK(SaveTrainedWeights(*model, "base", lora));

  std::vector<std::string> plain, adapted;
  coordinator_.serve = [&](ServeStream& stream) {
    EXPECT_THAT(Load(stream, broken, 1).load_failed().error(),
                testing::HasSubstr("experts.3.down_proj.weight holds NaN"));
    EXPECT_TRUE(Load(stream, whole, whole_checksum).has_loaded());
    plain.push_back(Sample(stream));
    EXPECT_TRUE(Load(stream, lora, model->Checksum()).has_loaded());
    adapted.push_back(Sample(stream));
  };
  for (const int ranks : {1, 2}) RunRanks("inference", ranks);
  EXPECT_EQ(plain.at(1), plain.at(0));
  EXPECT_EQ(adapted.at(1), adapted.at(0));
  EXPECT_NE(adapted.at(0), plain.at(0));
}

TEST_F(InferenceRanksTest, MemoryPerRankFallsWithTheirNumber) {
  std::vector<int64_t> peaks;
  coordinator_.serve = [&](ServeStream& stream) {
    Load(stream);
    Sample(stream);
    peaks = PeakBytes();
  };
  RunRanks("inference", 2);
  const std::vector<int64_t> without_a_model = peaks;
  const int64_t weights = UseLargeModel();
  for (const int ranks : {1, 2, 4}) {
    RunRanks("inference", ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      const int64_t held = peaks[rank] - without_a_model[std::min(rank, 1)];
      std::printf("rank %d of %d: %.0f MB\n", rank, ranks, held / 1e6);
      EXPECT_NEAR(held, 1.0 * weights / ranks, 0.1 * weights);
    }
  }
}

TEST_F(InferenceRanksTest, RefuseAModelWithoutExperts) {
  job_.spec().mutable_model()->set_folder(WriteTestModel("llama", job_.scratch() / "dense"));
  StartRanks("inference", 2);
  const std::vector<int> codes = ExitCodes();
  EXPECT_THAT(codes, testing::Contains(kExitBadInput));
  EXPECT_THAT(codes, testing::Each(testing::AnyOf(kExitBadInput, kExitPreempted)));
}

}  // namespace
}  // namespace baton
