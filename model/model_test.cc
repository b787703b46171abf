#include "model/model.h"

#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>

#include <fstream>

#include "base/files.h"
#include "base/json.h"
#include "base/random.h"
#include "base/testing.h"
#include "model/packed_batch.h"
#include "model/safetensors.h"

namespace baton {
namespace {

using ::testing::ElementsAre;

constexpr const char* kGolden = "model/testdata/tiny-v41";

std::unique_ptr<Model> Golden(const ModelOptions& options = {}) { return Model::Load(kGolden, options).value(); }

ForwardResult Forward(const Model& model, const std::vector<int32_t>& tokens,
                      const std::vector<int32_t>& routing = {}) {
  PackedBatch batch(model.facts(), std::vector<PackedSequence>{{.tokens = tokens, .routing = routing}});
  return model.Forward(batch, batch.routing());
}

std::vector<int32_t> Values(const at::Tensor& integers) {
  return {integers.const_data_ptr<int32_t>(), integers.const_data_ptr<int32_t>() + integers.numel()};
}

void Descend(const Model& model) {
  Forward(model, {5, 6, 7, 8}).hidden.sum().backward();
  for (const Parameter* parameter : model.TrainableParameters()) {
    if (parameter->value.grad().defined()) parameter->value.detach().sub_(parameter->value.grad(), 0.01);
  }
}

TEST(Model, GivesTheGoldenLogProbabilities) {
  ASSERT_OK_AND_ASSIGN(const Json expected, ReadJsonFile(fs::path(kGolden) / "expected.json"));
  const std::vector<int32_t> ids = expected["input_ids"];
  for (const std::string mode : {"kv", "exact"}) {
    const std::unique_ptr<Model> model = Golden({.exact_kv = mode == "exact"});
    const at::Tensor next = at::tensor(ids, at::kLong).slice(0, 1).unsqueeze(1);
    const at::Tensor logprobs = model->head()(Forward(*model, ids).hidden).log_softmax(1).gather(1, next).squeeze(1);
    const std::vector<float> golden = expected[mode]["next_logprob"];
    EXPECT_LT((logprobs - at::tensor(golden)).abs().max().item<float>(), 2e-4) << mode;
    EXPECT_NEAR(-logprobs.mean().item<double>(), expected[mode]["loss"], 1e-5) << mode;
  }
}

TEST(Model, KeepsItsBfloat16CopiesInStepWithItsWeights) {
  const std::unique_ptr<Model> model = Golden({.bfloat16 = true});
  const auto output = [](const Model& of) { return of.head()(Forward(of, {9, 8, 7, 6}).hidden).detach(); };
  const at::Tensor before = output(*model);
  EXPECT_FALSE(before.equal(output(*Golden())));
  model->TrainAllWeights();
  const std::unique_ptr<Model> snapshot = model->Snapshot();
  Descend(*model);
  model->RefreshRoundedCopies();
  EXPECT_TRUE(output(*snapshot).equal(before));

  const fs::path saved = fs::path(::testing::TempDir()) / "bfloat16";
  ASSERT_OK(model->Save(saved));
  EXPECT_TRUE(output(*model).equal(output(*Model::Load(saved, {.bfloat16 = true}).value())));
  ASSERT_OK(model->Reload(kGolden));
  EXPECT_TRUE(output(*model).equal(before));
}

TEST(Model, ReplaysRoutingWhereItIsGivenAndChoosesElsewhere) {
  const std::unique_ptr<Model> model = Golden();
  const std::vector<int32_t> tokens = {9, 8, 7, 6};
  const ForwardResult free = Forward(*model, tokens);
  EXPECT_THAT(free.routing.sizes(), ElementsAre(4, 10, 2));
  EXPECT_TRUE(Forward(*model, tokens, Values(free.routing)).hidden.equal(free.hidden));

  const at::Tensor forced = (free.routing.slice(0, 0, 2) + 1).remainder(model->facts().experts);
  forced[0].fill_(-1);
  const ForwardResult replayed = Forward(*model, tokens, Values(forced));
  EXPECT_TRUE(replayed.routing[0].equal(free.routing[0]));
  EXPECT_TRUE(replayed.routing[1].equal(forced[1]));
  EXPECT_GE(replayed.routing.min().item<int>(), 0);
  EXPECT_FALSE(replayed.hidden[1].allclose(free.hidden[1], 1e-2, 1e-2));
}

TEST(Model, ThreadsChangeNeitherValuesNorGradients) {
  std::vector<int32_t> tokens(700);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = RandomBits(1, i) % 300;
  std::vector<at::Tensor> gradients;
  for (const int threads : {2, 1}) {
    at::set_num_threads(threads);
    const std::unique_ptr<Model> model = Golden({.exact_kv = true});
    model->TrainAllWeights();
    Forward(*model, tokens).hidden.sin().sum().backward();
    gradients.push_back(model->TrainableParameters().front()->value.grad());  // The embedding's depends on everything.
  }
  EXPECT_LT((gradients[0] - gradients[1]).norm().item<float>(), 1e-4 * gradients[1].norm().item<float>());
}

TEST(PackedBatch, SharesRowsWhileTokensAndRoutingAgree) {
  const ModelFacts facts = {.moe_layers = 1, .experts_per_token = 1};
  const std::vector<int32_t> abc = {1, 2, 3}, abd = {1, 2, 4}, ab = {1, 2}, same = {0, 0, 0}, other = {0, 1};
  const PackedBatch batch(facts, std::vector<PackedSequence>{{abd, same}, {abc, other}, {abc, same}, {ab, same}});
  EXPECT_THAT(batch.layout().tokens, ElementsAre(1, 2, 3, 4, 2, 3));
  EXPECT_THAT(Values(batch.routing()), ElementsAre(0, 0, 0, 0, 1, -1));
  EXPECT_THAT(batch.rows(0), ElementsAre(0, 1, 3));
  EXPECT_THAT(batch.rows(1), ElementsAre(0, 4, 5));
  EXPECT_THAT(batch.rows(3), ElementsAre(0, 1));
}

TEST(Model, ASeedFixesTheRandomWeights) {
  const auto checksum = [](uint64_t seed) { return Golden({.random_init = true, .seed = seed})->Checksum(); };
  EXPECT_EQ(checksum(1), checksum(1));
  EXPECT_NE(checksum(1), checksum(2));
  EXPECT_NE(checksum(1), checksum(1 + (uint64_t{1} << 32)));
}

TEST(Model, SavesLoadsAndReloadsInPlace) {
  const std::unique_ptr<Model> model = Golden();
  const uint64_t before = model->Checksum();
  model->TrainAllWeights();
  Descend(*model);
  ASSERT_NE(model->Checksum(), before);
  const ScratchFolder scratch;
  ASSERT_OK(model->Save(scratch.path() / "new"));
  ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Model> loaded, Model::Load(scratch.path() / "new"));
  EXPECT_EQ(loaded->Checksum(), model->Checksum());

  const void* address = model->head().weight->value.data_ptr();
  ASSERT_OK(model->Reload(kGolden));
  EXPECT_EQ(model->Checksum(), before);
  EXPECT_EQ(model->head().weight->value.data_ptr(), address);
  EXPECT_THAT(model->Reload(scratch.path()), IsBadInput("has no weights"));
}

TEST(Model, AdaptersStartAsNoChangeAndTrainAlone) {
  const std::unique_ptr<Model> model = Golden();
  const at::Tensor before = Forward(*model, {3, 4, 5}).hidden;
  EXPECT_THAT(model->AttachLora({.rank = 2, .targets = {"q_proj"}}), IsBadInput("\"q_proj\" names no linear layer"));
  EXPECT_THAT(model->AttachLora({.rank = 2, .targets = {"indexer.wk"}}), IsBadInput("names no linear layer"));
  EXPECT_THAT(model->AttachLora({.rank = 0}), IsBadInput("rank"));
  ASSERT_OK(model->AttachLora({.rank = 2, .alpha = 4, .targets = {"wq_b", "layers.0.attn.wo_b"}}));
  EXPECT_EQ(model->TrainableParameters().size(), 2 * (10 + 1));
  EXPECT_TRUE(Forward(*model, {3, 4, 5}).hidden.equal(before));
  Descend(*model);
  const c10::InferenceMode as_a_sampler;
  EXPECT_FALSE(Forward(*model, {3, 4, 5}).hidden.allclose(before));
}

TEST(Model, ASnapshotStaysAsItWas) {
  for (const bool lora : {false, true}) {
    const std::unique_ptr<Model> model = Golden();
    if (lora) {
      ASSERT_OK(model->AttachLora({.rank = 2, .alpha = 2}));
    } else {
      model->TrainAllWeights();
    }
    Descend(*model);
    const std::unique_ptr<Model> snapshot = model->Snapshot();
    const at::Tensor then = Forward(*model, {3, 4, 5}).hidden.detach();
    Descend(*model);
    EXPECT_NE(snapshot->Checksum(), model->Checksum());
    EXPECT_TRUE(Forward(*snapshot, {3, 4, 5}).hidden.allclose(then, 1e-4, 1e-4));
    EXPECT_TRUE(snapshot->TrainableParameters().empty());
    EXPECT_EQ(snapshot->head().weight->value.is_alias_of(model->head().weight->value), lora);
  }
}

TEST(Model, RefusesADeviceThatItCannotUse) {
  for (const char* device : {"abacus", "", "meta", "cuda:99"}) {
    EXPECT_THAT(Model::Load(kGolden, {.device = device}), IsBadInput("cannot use the device"));
  }
}

TEST(Safetensors, RoundTripsAndSurvivesAnyDamage) {
  const ScratchFolder scratch;
  const fs::path path = scratch.path() / "x.safetensors";
  const at::Tensor value = at::tensor({1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 6.0F}).view({2, 3}).t(),
                   read = value.new_zeros({3, 2});
  ASSERT_OK(WriteSafetensors(path, std::vector<NamedTensor>{{"a", value}, {"b", value[0][0]}}, {{"step", "7"}}));
  ASSERT_OK_AND_ASSIGN(const SafetensorsFile file, SafetensorsFile::Open(path));
  EXPECT_EQ(file.metadata().at("step"), "7");
  ASSERT_OK(file.ReadInto("a", read));
  EXPECT_TRUE(read.equal(value));
  EXPECT_THAT(file.ReadInto("b", read), IsBadInput("has the shape [], not [3, 2]"));

  ASSERT_OK_AND_ASSIGN(const std::string bytes, ReadFile(path));
  const auto read_back = [&](const std::string& content) -> absl::Status {
    fs::remove(path);  // Overwriting would make ext4 flush each time.
    std::ofstream(path) << content;
    ASSIGN_OR_RETURN(const SafetensorsFile damaged, SafetensorsFile::Open(path));
    return damaged.ReadInto("a", read);
  };
  for (size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_THAT(read_back(bytes.substr(0, i)), IsBadInput("cut short"));
    for (const char c : std::string_view("09-.e\"[{,\xff")) {
      const absl::Status status = read_back(std::string(bytes).replace(i, 1, 1, c));
      EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    }
  }
}

}  // namespace
}  // namespace baton
