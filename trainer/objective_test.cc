#include "trainer/objective.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/testing.h"
#include "model/packed_batch.h"
#include "trainer/test_support.h"

namespace baton {
namespace {

at::Tensor Logits(const Model& model, const proto::TrainingSequence& sequence, bool replay) {
  PackedSequence alone{.tokens = std::span(sequence.tokens().data(), sequence.tokens_size())};
  if (replay) alone.routing = std::span(sequence.routing().experts().data(), sequence.routing().experts_size());
  PackedBatch batch(model.facts(), std::span(&alone, 1));
  return model.head()(model.Forward(batch, batch.routing()).hidden).to(at::kDouble);
}

// 0 inside the top-p set, and far below any logit outside it.
at::Tensor TopPMask(const at::Tensor& logits, int token, int size) {
  const at::Tensor mask = at::zeros(logits.sizes(), at::kDouble);
  if (size == 0) return mask;
  mask.fill_(-1e4)[token].fill_(0);
  const at::Tensor order = logits.argsort(/*dim=*/0, /*descending=*/true);
  for (int rank = 0, kept = 1; kept < size; ++rank) {
    if (order[rank].item<int>() == token) continue;
    mask[order[rank].item<int>()].fill_(0);
    ++kept;
  }
  return mask;
}

double Denominator(const proto::Batch& batch, const proto::TrainingSequence& sequence, const proto::TrainerSpec& spec) {
  const auto weight = [](const proto::TrainingSequence& s) {
    return std::accumulate(s.loss_weights().begin(), s.loss_weights().end(), 0.0);
  };
  if (spec.aggregation() == proto::TrainerSpec::SEQUENCE_MEAN) return batch.sequences_size() * weight(sequence);
  if (spec.aggregation() == proto::TrainerSpec::CONSTANT) return batch.sequences_size() * spec.constant_length();
  double total = 0;
  for (const proto::TrainingSequence& each : batch.sequences()) total += weight(each);
  return total;
}

// The textbook formulas through autograd, a sequence and a token at a time.
Metrics PlainGradients(const Model& model, const Model* reference, const proto::Batch& batch,
                       const proto::TrainerSpec& spec) {
  const bool policy = batch.objective() == proto::Batch::POLICY;
  const double temperature = policy ? batch.sampling().temperature() : 1;
  Metrics metrics;
  at::Tensor total = at::zeros({}, at::kDouble);
  for (const proto::TrainingSequence& sequence : batch.sequences()) {
    const at::Tensor logits = Logits(model, sequence, policy && spec.routing_replay()) / temperature;
    const at::Tensor reference_logits = reference ? Logits(*reference, sequence, false) / temperature : at::Tensor();
    for (int t = 1; t < sequence.tokens_size(); ++t) {
      if (sequence.loss_weights(t) == 0) continue;
      const int token = sequence.tokens(t);
      const at::Tensor mask =
          TopPMask(logits[t - 1], token, sequence.top_p_sizes().empty() ? 0 : sequence.top_p_sizes(t));
      const at::Tensor logprobs = (logits[t - 1] + mask).log_softmax(0);
      at::Tensor loss = -logprobs[token];
      if (policy) {
        const at::Tensor ratio = (logprobs[token] - sequence.logprobs(t)).exp();
        const at::Tensor plain = -sequence.advantage() * ratio;
        loss = plain.maximum(-sequence.advantage() * ratio.clamp(1.0 - spec.clip_low(), 1.0 + spec.clip_high()));
        const double gap = ratio.log().abs().item<double>();
        metrics["clip_fraction"] += loss.gt(plain).item<double>();
        metrics["entropy"] -= (logprobs.exp() * logprobs).sum().item<double>();
        metrics["logprob_gap_mean"] += gap;
        metrics["logprob_gap_max"] = std::max(metrics["logprob_gap_max"], gap);
      }
      if (reference != nullptr) {
        const at::Tensor difference = (reference_logits[t - 1] + mask).log_softmax(0)[token] - logprobs[token];
        const at::Tensor kl = difference.exp() - difference - 1;
        loss = loss + spec.kl_weight() * kl;
        metrics["kl"] += kl.item<double>();
      }
      total = total + loss * sequence.loss_weights(t) / Denominator(batch, sequence, spec);
      metrics["trained_tokens"] += 1;
    }
  }
  total.backward();
  metrics["loss"] = total.item<double>();
  if (!policy) return metrics;
  for (const char* mean : {"clip_fraction", "entropy", "logprob_gap_mean", "kl"}) {
    metrics[mean] /= metrics["trained_tokens"];
  }
  return metrics;
}

class ObjectiveTest : public testing::Test {
 protected:
  ObjectiveTest() { model_->TrainAllWeights(); }

  // Returns the gradients, and leaves zeros.
  std::vector<at::Tensor> TakeGradients() {
    std::vector<at::Tensor> gradients;
    for (const Parameter* parameter : model_->TrainableParameters()) {
      at::Tensor& gradient = parameter->value.mutable_grad();
      gradients.push_back(gradient.defined() ? gradient : at::zeros(parameter->shape));
      gradient = at::zeros(parameter->shape);
    }
    return gradients;
  }

  void ExpectPlainResultInEveryPacking(const Model* reference = nullptr) {
    const Metrics expected = PlainGradients(*model_, reference, batch_, job_.settings());
    const std::vector<at::Tensor> expected_gradients = TakeGradients();
    for (const int micro_batch_tokens : {1, 40, 100000}) {
      SCOPED_TRACE(micro_batch_tokens);
      job_.settings().set_micro_batch_tokens(micro_batch_tokens);
      ASSERT_OK_AND_ASSIGN(metrics_, AccumulateGradients(*model_, reference, batch_, job_.settings()));
      ASSERT_EQ(metrics_.size(), expected.size());
      for (const auto& [name, value] : expected)
        EXPECT_NEAR(metrics_.at(name), value, 1e-5 * (1 + value * value)) << name;
      const std::vector<at::Tensor> gradients = TakeGradients();
      for (size_t i = 0; i < gradients.size(); ++i) {
        EXPECT_LE((gradients[i] - expected_gradients[i]).abs().max().item<double>(),
                  1e-4 * expected_gradients[i].abs().max().item<double>())
            << model_->TrainableParameters()[i]->name;
      }
    }
  }

  TinyJob job_;
  std::unique_ptr<Model> model_ = job_.LoadModel();
  proto::Batch batch_ = RandomBatch(model_->facts(), 1);
  Metrics metrics_;
};

TEST_F(ObjectiveTest, SupervisedLossIsAWeightedMean) {
  batch_.set_objective(proto::Batch::SUPERVISED);
  // Enough tokens for several chunks of logits.
  for (int seed = 2; seed < 5; ++seed)
    batch_.mutable_sequences()->MergeFrom(RandomBatch(model_->facts(), seed).sequences());
  for (proto::TrainingSequence& sequence : *batch_.mutable_sequences()) {
    for (int t = 1; t < sequence.tokens_size(); ++t)
      sequence.set_loss_weights(t, std::max(sequence.loss_weights(t), 0.3F));
  }
  ExpectPlainResultInEveryPacking();
  EXPECT_GT(metrics_["trained_tokens"], 512);
}

TEST_F(ObjectiveTest, PolicyLossInEachAggregation) {
  for (const auto aggregation :
       {proto::TrainerSpec::TOKEN_MEAN, proto::TrainerSpec::SEQUENCE_MEAN, proto::TrainerSpec::CONSTANT}) {
    job_.settings().set_aggregation(aggregation);
    ExpectPlainResultInEveryPacking();
    EXPECT_GT(metrics_["clip_fraction"], 0.1);
  }
}

TEST_F(ObjectiveTest, PolicyLossWithoutRoutingReplay) {
  job_.settings().set_routing_replay(false);
  ExpectPlainResultInEveryPacking();
}

TEST_F(ObjectiveTest, PolicyLossWithTemperatureTopPAndKl) {
  job_.spec().mutable_model()->set_seed(2);
  job_.settings().set_kl_weight(0.5);
  batch_.mutable_sampling()->set_temperature(0.6);
  for (proto::TrainingSequence& sequence : *batch_.mutable_sequences()) {
    for (int t = 0; t < sequence.tokens_size(); ++t) sequence.add_top_p_sizes(1 + t * 13 % 40);
  }
  ExpectPlainResultInEveryPacking(job_.LoadModel().get());
  EXPECT_GT(metrics_["kl"], 0.1);
}

TEST_F(ObjectiveTest, BatchWithoutSignalIsStillMeasured) {
  for (proto::TrainingSequence& sequence : *batch_.mutable_sequences()) sequence.set_advantage(0);
  ExpectPlainResultInEveryPacking();
  EXPECT_EQ(metrics_["loss"], 0);
  EXPECT_GT(metrics_["entropy"], 1);
}

TEST_F(ObjectiveTest, EmptyBatchGivesZeros) {
  ASSERT_OK_AND_ASSIGN(metrics_, AccumulateGradients(*model_, nullptr, proto::Batch(), job_.settings()));
  EXPECT_THAT(metrics_, testing::AllOf(testing::SizeIs(7), testing::Each(testing::Pair(testing::_, 0))));
}

}  // namespace
}  // namespace baton
