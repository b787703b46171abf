#include "trainer/objective.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "base/status.h"
#include "model/image/patches.h"
#include "model/packed_batch.h"
#include "model/ranks/messages.h"
#include "trainer/borrowed_weights.h"
#include "trainer/micro_batches.h"
#include "trainer/token_distributions.h"

namespace baton {
namespace {

// Logits exist for this many tokens at a time: enough that the head's weight is read far less often than it is used.
constexpr size_t kLogitRows = 256;

// What a rank computes when it has no micro-batch left, since the others need it to go through the layers with them.
constexpr int32_t kFillerToken = 0;

// A token that has a loss.
struct Target {
  int64_t row;  // Of the hidden state that predicts it.
  TokenDistributions::Draw draw;
  double weight;  // In the batch's loss.
  double sampler_logprob = 0;
  double advantage = 0;
};

// A token's loss, and its derivative with respect to the token's log-probability.
struct TokenLoss {
  double value;
  double slope;
};

// The images of a micro-batch. Each file is decoded once.
class DecodedImages {
 public:
  absl::StatusOr<std::span<const PackedImage>> Of(const Example& example, const proto::Batch& batch,
                                                  const ModelFacts& facts) {
    std::vector<PackedImage>& images = lists_.emplace_back();
    for (const proto::TrainingSequence::Image& image : example.sequence->images()) {
      const auto [patches, is_new] = patches_.try_emplace(image.file());
      if (is_new) {
        ASSIGN_OR_RETURN(patches->second, ReadPatches(*facts.vision, batch.image_files(image.file())));
      }
      images.push_back({image.position(), &patches->second});
    }
    return images;
  }

 private:
  std::map<int, ImagePatches> patches_;  // By file.
  std::deque<std::vector<PackedImage>> lists_;
};

// Computes one batch's loss a micro-batch at a time, and sums its metrics.
class Objective {
 public:
  Objective(const Model& model, const Model* reference, const proto::Batch& batch, const proto::TrainerSpec& spec,
            int64_t inputs)
      : model_(model),
        batch_(batch),
        spec_(spec),
        policy_(batch.objective() == proto::Batch::POLICY),
        reference_(policy_ ? reference : nullptr),
        temperature_(policy_ && batch.sampling().temperature() > 0 ? batch.sampling().temperature() : 1),
        indexer_weight_(spec.indexer_loss_weight() / std::max<int64_t>(inputs, 1)),
        expert_loads_(spec.router_bias_rate() > 0 ? model.facts().moe_layers * model.facts().experts : 0) {
    if (model.ranks() == nullptr) return;
    borrowed_ = std::make_unique<BorrowedWeights>(model);
    if (reference_ != nullptr) borrowed_reference_ = std::make_unique<BorrowedWeights>(*reference_);
  }

  bool HasGradient(const Example& example) const {
    return !policy_ || reference_ != nullptr || example.sequence->advantage() != 0;
  }

  // Runs the backward pass too if gradients are enabled.
  absl::Status AddMicroBatch(std::span<const Example> examples) {
    std::vector<PackedSequence> sequences;
    DecodedImages decoded;
    for (const Example& example : examples) {
      ASSIGN_OR_RETURN(const std::span<const PackedImage> images, decoded.Of(example, batch_, model_.facts()));
      sequences.push_back({example.inputs, example.routing, images});
    }
    if (examples.empty()) sequences.push_back({.tokens = std::span(&kFillerToken, 1)});
    PackedBatch packed(model_.facts(), sequences);
    const std::vector<Target> targets = Targets(examples, packed);
    const at::Tensor reference_hidden = reference_ != nullptr ? ReferenceHidden(packed) : at::Tensor();
    // A shared prefix counts once for each sequence, so that the cut into micro-batches changes nothing.
    std::vector<int32_t> row_uses(packed.layout().size());
    for (int64_t i = 0; i < std::ssize(examples); ++i) {
      for (const int32_t row : packed.rows(i)) ++row_uses[row];
    }
    packed.set_training({.gate = borrowed_.get()});
    if (at::GradMode::is_enabled()) {
      packed.set_training({.recompute_layers = RecomputesLayers(packed.layout().size()),
                           .indexer_loss_weight = indexer_weight_,
                           .indexer_loss = &indexer_loss_,
                           .row_uses = row_uses,
                           .gate = borrowed_.get()});
      indexer_tokens_ += std::reduce(row_uses.begin(), row_uses.end());
    }
    const auto [hidden, routing] = model_.Forward(packed, packed.routing());
    if (!expert_loads_.empty()) CountExperts(routing, packed.layout(), row_uses);

    // The graph is cut at the hidden states, so that each chunk's logits are freed before the next are made.
    const at::Tensor hidden_gradient = hidden.requires_grad() ? at::zeros_like(hidden) : at::Tensor();
    const size_t chunks = (targets.size() + kLogitRows - 1) / kLogitRows;
    for (size_t i = 0; i < chunks; ++i) {
      const size_t first = targets.size() * i / chunks;
      const size_t end = targets.size() * (i + 1) / chunks;
      AddChunk(std::span(targets).subspan(first, end - first), hidden.detach(), reference_hidden, hidden_gradient);
    }
    if (hidden_gradient.defined()) hidden.backward(hidden_gradient);
    return absl::OkStatus();
  }

  // Makes the gradients and the sums those of all ranks.
  void MergeRanks() {
    borrowed_->Finish();
    Collectives& ranks = *model_.ranks()->host;
    const auto sums = {&indexer_loss_, &indexer_tokens_, &loss_, &tokens_, &entropy_, &clipped_, &kl_, &gap_};
    std::vector<double> values(expert_loads_.begin(), expert_loads_.end());
    for (const double* sum : sums) values.push_back(*sum);
    for (int rank = 0; rank < ranks.size(); ++rank) values.push_back(rank == ranks.rank() ? max_gap_ : 0);
    values = SumOverRanks(ranks, std::move(values));
    auto next = values.begin();
    for (int64_t& load : expert_loads_) load = *next++;
    for (double* sum : sums) *sum = *next++;
    max_gap_ = *std::max_element(next, values.end());
  }

  Metrics metrics() const {
    Metrics metrics = {{"loss", loss_}, {"trained_tokens", tokens_}};
    if (indexer_weight_ > 0) metrics["indexer_loss"] = indexer_loss_ / std::max(indexer_tokens_, 1.0);
    if (!policy_) return metrics;
    const double tokens = std::max(tokens_, 1.0);
    metrics.insert({{"entropy", entropy_ / tokens},
                    {"clip_fraction", clipped_ / tokens},
                    {"kl", kl_ / tokens},
                    {"logprob_gap_mean", gap_ / tokens},
                    {"logprob_gap_max", max_gap_}});
    return metrics;
  }

  const std::vector<int64_t>& expert_loads() const { return expert_loads_; }

 private:
  at::Tensor ReferenceHidden(PackedBatch& packed) const {
    const at::NoGradGuard no_grad;
    packed.set_training({.gate = borrowed_reference_.get()});
    return reference_->Forward(packed).hidden;
  }

  bool RecomputesLayers(int64_t rows) const {
    if (spec_.checkpoint_activations() != proto::TrainerSpec::AUTO) {
      return spec_.checkpoint_activations() == proto::TrainerSpec::ALWAYS;
    }
    const bool too_long = rows > spec_.micro_batch_tokens();
    // A layer that runs again meets the other ranks' experts again, so all ranks must do the same.
    return model_.ranks() != nullptr ? SumOverRanks(*model_.ranks()->host, {too_long ? 1.0 : 0.0})[0] > 0 : too_long;
  }

  // Tokens in images are left out: another bias routes them.
  void CountExperts(const at::Tensor& routing, const BatchLayout& layout, std::span<const int32_t> row_uses) {
    const int64_t layers = routing.size(1), per_token = routing.size(2);
    const int32_t* chosen = routing.const_data_ptr<int32_t>();
    for (int64_t i = 0; i < routing.numel(); ++i) {
      const int64_t row = i / per_token / layers;
      if (IsInImage(layout.tokens[row])) continue;
      expert_loads_[i / per_token % layers * model_.facts().experts + chosen[i]] += row_uses[row];
    }
  }

  std::vector<Target> Targets(std::span<const Example> examples, const PackedBatch& packed) const {
    std::vector<Target> targets;
    for (int64_t i = 0; i < std::ssize(examples); ++i) {
      const proto::TrainingSequence& sequence = *examples[i].sequence;
      for (int position = 1; position <= std::ssize(examples[i].inputs); ++position) {
        if (sequence.loss_weights(position) == 0) continue;
        Target& target = targets.emplace_back(Target{.row = packed.rows(i)[position - 1],
                                                     .draw = {.token = sequence.tokens(position)},
                                                     .weight = examples[i].scale * sequence.loss_weights(position)});
        if (!policy_) continue;
        if (!sequence.top_p_sizes().empty()) target.draw.top_p_size = sequence.top_p_sizes(position);
        target.sampler_logprob = sequence.logprobs(position);
        target.advantage = sequence.advantage();
      }
    }
    return targets;
  }

  void AddChunk(std::span<const Target> targets, const at::Tensor& hidden, const at::Tensor& reference_hidden,
                const at::Tensor& hidden_gradient) {
    std::vector<int64_t> row_list;
    std::vector<TokenDistributions::Draw> draws;
    for (const Target& target : targets) {
      row_list.push_back(target.row);
      draws.push_back(target.draw);
    }
    const at::Tensor rows = at::tensor(row_list).to(hidden.device());
    const at::Tensor states = hidden.index_select(0, rows).requires_grad_(hidden_gradient.defined());
    const at::Tensor logits = model_.head()(states);
    TokenDistributions distributions(
        logits, reference_ != nullptr ? reference_->head()(reference_hidden.index_select(0, rows)) : at::Tensor(),
        draws, temperature_);

    std::vector<float> slopes;
    for (size_t i = 0; i < targets.size(); ++i) {
      const TokenLoss loss = policy_ ? PolicyLoss(targets[i], distributions, i)
                                     : TokenLoss{.value = -distributions.logprobs()[i], .slope = -1};
      loss_ += targets[i].weight * loss.value;
      slopes.push_back(targets[i].weight * loss.slope);
      ++tokens_;
    }
    if (!hidden_gradient.defined()) return;
    logits.backward(std::move(distributions).LogitGradient(slopes));
    hidden_gradient.index_add_(0, rows, states.grad());
  }

  // The clipped surrogate, plus the k3 estimate of the KL divergence from the reference.
  TokenLoss PolicyLoss(const Target& target, const TokenDistributions& distributions, size_t i) {
    const double logprob = distributions.logprobs()[i];
    const double log_ratio = logprob - target.sampler_logprob;
    const double ratio = std::exp(log_ratio);
    const double bounded = std::clamp(ratio, 1.0 - spec_.clip_low(), 1.0 + spec_.clip_high());
    const bool clipped = target.advantage * bounded < target.advantage * ratio;
    TokenLoss loss{.value = -target.advantage * (clipped ? bounded : ratio),
                   .slope = clipped ? 0 : -target.advantage * ratio};
    if (reference_ != nullptr) {
      const double difference = distributions.reference_logprobs()[i] - logprob;
      const double kl = std::expm1(difference) - difference;
      loss.value += spec_.kl_weight() * kl;
      loss.slope -= spec_.kl_weight() * std::expm1(difference);
      kl_ += kl;
    }
    entropy_ += distributions.entropies()[i];
    clipped_ += clipped ? 1 : 0;
    gap_ += std::abs(log_ratio);
    max_gap_ = std::max(max_gap_, std::abs(log_ratio));
    return loss;
  }

  const Model& model_;
  const proto::Batch& batch_;
  const proto::TrainerSpec& spec_;
  const bool policy_;
  const Model* const reference_;
  const double temperature_;
  const float indexer_weight_;                 // Of one token.
  std::unique_ptr<BorrowedWeights> borrowed_;  // These two are null unless the model is divided.
  std::unique_ptr<BorrowedWeights> borrowed_reference_;

  // Sums over the tokens so far.
  std::vector<int64_t> expert_loads_;
  double indexer_loss_ = 0;
  double indexer_tokens_ = 0;
  double loss_ = 0;
  double tokens_ = 0;
  double entropy_ = 0;
  double clipped_ = 0;
  double kl_ = 0;
  double gap_ = 0;
  double max_gap_ = 0;
};

}  // namespace

absl::StatusOr<Metrics> AccumulateGradients(const Model& model, const Model* reference, const proto::Batch& batch,
                                            const proto::TrainerSpec& spec, std::vector<int64_t>* expert_loads) {
  ASSIGN_OR_RETURN(const std::vector<Example> examples, CollectExamples(batch, spec, model.facts()));
  int64_t inputs = 0;
  for (const Example& example : examples) inputs += std::ssize(example.inputs);
  Objective objective(model, reference, batch, spec, inputs);
  const Ranks* ranks = model.ranks();
  // Sequences without a gradient still go forward: the metrics describe the whole batch.
  for (const bool backward : {true, false}) {
    std::vector<Example> chosen;
    std::ranges::copy_if(examples, std::back_inserter(chosen),
                         [&](const Example& example) { return objective.HasGradient(example) == backward; });
    const at::AutoGradMode mode(backward);
    const std::vector<std::vector<Example>> micro_batches =
        ranks != nullptr ? MicroBatchesOfRank(std::move(chosen), spec.micro_batch_tokens(), ranks->rank, ranks->size)
                         : PackMicroBatches(std::move(chosen), spec.micro_batch_tokens());
    for (const std::vector<Example>& micro_batch : micro_batches) RETURN_IF_ERROR(objective.AddMicroBatch(micro_batch));
  }
  if (ranks != nullptr) objective.MergeRanks();
  Metrics metrics = objective.metrics();
  if (!std::isfinite(metrics["loss"])) return absl::InternalError("the loss is not finite; try a lower learning rate");
  if (expert_loads != nullptr) *expert_loads = objective.expert_loads();
  return metrics;
}

}  // namespace baton
