// Several trainer ranks against one.
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>

#include "model/image/patches.h"
#include "model/safetensors.h"
#include "model/trained_weights.h"
#include "tools/worker/rank_fixture.h"

namespace baton {
namespace {

constexpr double kTolerance = 1e-5;

using TensorMap = std::map<std::string, at::Tensor>;

// The tensors whose names end with `suffix`, from the safetensors files of `folder`.
TensorMap ReadTensors(const fs::path& folder, std::string_view suffix) {
  TensorMap tensors;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    if (path.extension() != ".safetensors") continue;
    const SafetensorsFile file = SafetensorsFile::Open(path).value();
    for (const auto& [name, stored] : file.tensors()) {
      if (!name.ends_with(suffix)) continue;
      EXPECT_FALSE(tensors.contains(name)) << name << " is in two shards";
      EXPECT_OK(file.ReadInto(name, tensors[name] = at::empty(stored.shape, at::kFloat)));
    }
  }
  return tensors;
}

// Bounds the error of each element, and that of all together relative to their norm.
void ExpectClose(const TensorMap& actual, const TensorMap& expected, const std::string& what) {
  ASSERT_EQ(actual.size(), expected.size());
  double worst = 0, squared_error = 0, squared_norm = 0;
  for (const auto& [name, tensor] : expected) {
    const at::Tensor error = actual.at(name).sub(tensor).abs();
    EXPECT_LE(error.max().item<double>(), kTolerance) << what << ": " << name;
    worst = std::max(worst, error.max().item<double>());
    squared_error += std::pow(error.norm().item<double>(), 2);
    squared_norm += std::pow(tensor.norm().item<double>(), 2);
  }
  const double relative = std::sqrt(squared_error / squared_norm);
  EXPECT_LE(relative, kTolerance) << what;
  std::printf("%s: largest error %.1e, relative error %.1e\n", what.c_str(), worst, relative);
}

// Adds one sequence with an image, so that only one rank runs the vision tower.
void AddImage(const VisionConfig& vision, proto::Batch& batch) {
  batch.add_image_files(ReadFile("model/image/testdata/rgb.png").value());
  const int length = SpanTokens(vision, ReadPatchGrid(vision, batch.image_files(0)).value());
  proto::TrainingSequence& sequence = *batch.add_sequences();
  sequence.add_images()->set_position(0);
  sequence.set_advantage(1);
  for (int i = 0; i < length + 3; ++i) {
    sequence.add_tokens(i < length ? vision.image_token : i);
    sequence.add_loss_weights(i < length ? 0 : 1);
    sequence.add_logprobs(-5);
  }
  sequence.mutable_routing()->set_positions(length + 2);
  const int width = batch.sequences(0).routing().experts_size() / batch.sequences(0).routing().positions();
  sequence.mutable_routing()->mutable_experts()->Resize((length + 2) * width, -1);
}

class TrainerRanksTest : public RanksTest {
 protected:
  struct Outcome {
    std::vector<TensorMap> gradients;  // Of each step.
    std::map<int64_t, std::map<std::string, double>> metrics;
    TensorMap weights;
  };

  TrainerRanksTest() {
    // With a tiny epsilon, Adam would turn the rounding of a gradient near zero into a whole step.
    job_.settings().set_epsilon(1);
    job_.settings().set_kl_weight(0.1);
  }

  // Two policy steps, so that the second has a KL term and trained adapters. Their gradients are read from the
  // checkpoints, where they are Adam's first moment if that has no memory.
  void UseTwoSteps() {
    job_.settings().set_beta1(0);
    job_.settings().set_max_grad_norm(0);
    const proto::ModelSpec& spec = job_.spec().model();
    const ModelFacts facts = Model::Load(spec.folder(), {.random_init = spec.random_init()}).value()->facts();
    for (int update = 1; update <= 2; ++update) {
      proto::Batch& batch = coordinator_.batches.emplace_back(RandomBatch(facts, update));
      batch.set_update(update);
      batch.set_first_of_phase(update == 1);
      if (facts.vision) AddImage(*facts.vision, batch);
    }
    coordinator_.checkpoint_every = 1;
    coordinator_.checkpoints_kept = 2;
  }

  fs::path LastCheckpoint() const { return job_.Folder(coordinator_.checkpoints.back().name()); }

  Outcome Train(int ranks) {
    StartANewRun();
    RunRanks("trainer", ranks);
    Outcome outcome{.metrics = coordinator_.metrics, .weights = ReadTensors(LastCheckpoint(), "")};
    for (const proto::Checkpoint& checkpoint : coordinator_.checkpoints) {
      outcome.gradients.push_back(ReadTensors(job_.Folder(checkpoint.name()) / "trainer_state", ".exp_avg"));
    }
    return outcome;
  }

  void ExpectTheSame(const Outcome& alone, int ranks, bool expert_parallel) {
    const std::string name = absl::StrCat(ranks, " ranks, expert parallelism ", expert_parallel ? "on" : "off");
    job_.settings().set_expert_parallel(expert_parallel);
    const Outcome together = Train(ranks);
    ASSERT_EQ(together.gradients.size(), 2);
    for (int step = 1; step <= 2; ++step) {
      ExpectClose(together.gradients[step - 1], alone.gradients[step - 1], absl::StrCat(name, ", gradients ", step));
      for (const auto& [key, value] : alone.metrics.at(step)) {
        EXPECT_NEAR(together.metrics.at(step).at(key), value, kTolerance * std::max(1.0, value)) << name << ": " << key;
      }
    }
    ExpectClose(together.weights, alone.weights, name + ", weights");
  }
};

TEST_F(TrainerRanksTest, TwoAndFourRanksGiveTheGradientsOfOne) {
  UseGoldenModel();
  job_.spec().mutable_model()->set_exact_kv(true);  // The second step's weights differ by rounding.
  job_.settings().set_indexer_loss_weight(0.1);
  job_.settings().set_router_bias_rate(0.01);
  UseTwoSteps();
  const Outcome alone = Train(1);
  for (const int ranks : {2, 4}) {
    for (const bool expert_parallel : {true, false}) ExpectTheSame(alone, ranks, expert_parallel);
  }
}

TEST_F(TrainerRanksTest, SoDoAdaptersWhenOnlySomeRanksNeedToRecomputeTheirLayers) {
  job_.settings().set_lora_rank(2);
  job_.settings().set_micro_batch_tokens(14);
  UseTwoSteps();
  const Outcome alone = Train(1);
  ExpectTheSame(alone, 2, /*expert_parallel=*/false);
  ExpectTheSame(alone, 3, /*expert_parallel=*/true);
  const std::unique_ptr<Model> model = job_.LoadModel();
  ASSERT_OK(LoadTrainedWeights(LastCheckpoint(), *model));
  EXPECT_EQ(model->Checksum(), coordinator_.published.checksum());
}

TEST_F(TrainerRanksTest, RanksMayHaveNoExpertNoTrainableParameterAndNoSequence) {
  job_.settings().set_lora_rank(2);
  job_.settings().add_lora_targets("layers.1.self_attn.v_proj");
  UseTwoSteps();
  for (proto::Batch& batch : coordinator_.batches) {
    batch.mutable_sequences()->DeleteSubrange(2, batch.sequences_size() - 2);
  }
  ExpectTheSame(Train(1), 5, /*expert_parallel=*/true);
}

TEST_F(TrainerRanksTest, ResumesAtOtherWorldSizes) {
  const std::vector<proto::Batch> batches = coordinator_.batches = job_.TwoPhases();
  coordinator_.checkpoint_every = 1;
  const Outcome unbroken = Train(1);
  StartANewRun();
  for (const auto& [ranks, updates] : {std::pair(2, 3), {3, 4}, {1, 5}, {2, 6}}) {
    coordinator_.batches.assign(batches.begin(), batches.begin() + updates);
    job_.settings().set_expert_parallel(updates % 2 == 1);
    RunRanks("trainer", ranks);
  }
  for (const auto& [update, checksums] : coordinator_.checksums) EXPECT_EQ(checksums.size(), 1) << update;
  ExpectClose(ReadTensors(LastCheckpoint(), ""), unbroken.weights, "weights");
  ExpectClose(ReadTensors(LastCheckpoint() / "trainer_state", ".exp_avg"), unbroken.gradients.back(), "moments");
  EXPECT_NEAR(coordinator_.metrics[6]["kl"], unbroken.metrics.at(6).at("kl"), unbroken.metrics.at(6).at("kl") / 100);
  EXPECT_EQ(Model::Load(LastCheckpoint()).value()->Checksum(), coordinator_.published.checksum());
}

TEST_F(TrainerRanksTest, MemoryPerRankFallsWithTheirNumber) {
  job_.settings().set_kl_weight(0);
  job_.settings().set_micro_batch_tokens(16);
  job_.settings().set_routing_replay(false);
  proto::Batch& batch = coordinator_.batches.emplace_back(job_.TwoPhases().front());
  batch.mutable_sequences()->DeleteSubrange(4, batch.sequences_size() - 4);
  std::vector<int64_t> peaks;
  coordinator_.before_reply = [&](std::string_view call) {
    if (call == "PublishWeights") peaks = PeakBytes();
    return grpc::Status::OK;
  };
  RunRanks("trainer", 2);
  const int64_t without_a_model = peaks[0];
  const int64_t weights = UseLargeModel(), state = 4 * weights;  // With a gradient and two moments.
  const int64_t layer = weights / 16;
  for (const auto& [ranks, expert_parallel] : {std::pair(1, false), {2, true}, {4, true}, {4, false}}) {
    job_.settings().set_expert_parallel(expert_parallel);
    RunRanks("trainer", ranks);
    const int64_t most = std::ranges::max(peaks) - without_a_model;
    std::printf("%d ranks, expert parallelism %d: %.0f MB on a rank\n", ranks, expert_parallel, most / 1e6);
    EXPECT_GT(most, 0.9 * state / ranks);
    // Beside its share, a rank has activations, and may borrow a layer with its gradient.
    EXPECT_LT(most, state / ranks + 4 * layer);
  }
}

}  // namespace
}  // namespace baton
