// What tools/worker/rank_training_test.cc cannot reach: a worker has copies in bfloat16 only on a GPU.
#include <ATen/ops/zeros_like.h>

#include <future>
#include <map>
#include <string>

#include "base/testing.h"
#include "model/ranks/gloo.h"
#include "trainer/objective.h"
#include "trainer/test_support.h"

namespace baton {
namespace {

using GradientsByName = std::map<std::string, at::Tensor>;

GradientsByName Bfloat16Gradients(TinyJob& job, const Division& division) {
  const ModelOptions options{.random_init = true, .bfloat16 = true, .division = division};
  const std::unique_ptr<Model> model = Model::Load(job.spec().model().folder(), options).value();
  model->TrainAllWeights();
  GradientsByName gradients;
  for (const Parameter* parameter : model->TrainableParameters()) {
    gradients[parameter->name] = parameter->value.mutable_grad() = at::zeros_like(parameter->value);
  }
  // One sequence is cut in the same way for any number of ranks, so no rounding to bfloat16 can differ.
  proto::Batch batch = RandomBatch(model->facts(), 1);
  batch.mutable_sequences()->DeleteSubrange(1, batch.sequences_size() - 1);
  EXPECT_OK(AccumulateGradients(*model, model->Snapshot().get(), batch, job.settings()));
  for (const Parameter& parameter : model->weights().parameters()) {
    if (parameter.placement.held) continue;
    EXPECT_EQ(parameter.value.storage().nbytes(), 0) << parameter.name;
    EXPECT_FALSE(parameter.value.grad().defined()) << parameter.name;
  }
  return gradients;
}

TEST(BorrowedWeightsTest, AreRoundedLikeHeldOnesAndGivenBack) {
  TinyJob job;
  job.settings().set_kl_weight(0.1);
  const auto as_rank = [&](int rank) {
    const GlooListener listener = GlooListener::Listen("127.0.0.1").value();
    const auto link = listener.Connect(job.scratch() / "addresses", rank, 2, absl::Minutes(10)).value();
    const Ranks ranks{.rank = rank, .size = 2, .tensors = link.get(), .host = link.get()};
    return Bfloat16Gradients(job, {.ranks = &ranks, .kind = Division::Kind::kSharded});
  };
  std::future<GradientsByName> second = std::async(std::launch::async, as_rank, 1);
  GradientsByName together = as_rank(0);
  together.merge(second.get());
  const GradientsByName alone = Bfloat16Gradients(job, {});
  ASSERT_EQ(together.size(), alone.size());
  for (const auto& [name, gradient] : alone) EXPECT_TRUE(together.at(name).equal(gradient)) << name;
}

}  // namespace
}  // namespace baton
