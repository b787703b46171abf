#include "model/v41/draft.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "model/v41/projection.h"

namespace baton::v41 {

DraftStages::DraftStages(const Config& config, bool exact_kv, const Parameter& embedding, const Linear& head,
                         const Scope& root)
    : config_(&config), embedding_(&embedding), head_(&head) {
  const DraftConfig& draft = config.draft;
  const int hidden = config.hidden_size;
  const Scope frozen = root.Steering(), first = frozen.Child("mtp", 0), last = frozen.Child("mtp", draft.stages - 1);
  target_projection_ = AddProjection(first, "main_proj", hidden, hidden * std::ssize(draft.target_layers));
  target_norm_ = first.AddNorm("main_norm", hidden, config.norm_epsilon);
  for (int stage = 0; stage < draft.stages; ++stage) {
    stages_.emplace_back(config, LayerConfig{.draft = true}, draft.experts, stage, exact_kv,
                         frozen.Child("mtp", stage));
  }
  norm_ = last.AddNorm("norm", hidden, config.norm_epsilon);
  markov_embedding_ =
      last.AddParameter("markov_head.embed.weight", {config.vocab_size, draft.markov_rank}, {.deviation = 0.02});
  markov_head_ = AddProjection(last, "markov_head.head", config.vocab_size, draft.markov_rank);
  confidence_ = AddProjection(last, "confidence_head.proj", 1, hidden + draft.markov_rank);
}

void DraftStages::Observe(const std::vector<at::Tensor>& targets, const Pass& pass) const {
  const at::Tensor features = target_norm_((*target_projection_)(at::cat(targets, 1)));
  for (const Layer& stage : stages_) stage.attention().AppendToWindow(features, pass.window_rotation, *pass.batch);
}

void DraftStages::Propose(TokenBatch& batch, Chooser choose) const {
  const DraftConfig& draft = config_->draft;
  const BatchLayout& layout = batch.layout();
  std::vector<int32_t> inputs(layout.size(), draft.noise_token), previous;
  for (int64_t row = 0; row < layout.size(); row += draft.block) previous.push_back(inputs[row] = layout.tokens[row]);

  Residual residual = Residual::Start(Lookup(*embedding_, inputs), config_->streams);
  const Pass pass = {
      .batch = &batch,
      .routing = Routing({.moe_layers = draft.stages, .experts_per_token = draft.experts.per_token}, layout.size(), {}),
      .window_rotation = MakeRotation(layout.positions, RopeFrequencies(config_->window_rope, config_->rope_size),
                                      /*adjacent_pairs=*/true, 1, residual.streams.device())};
  GlobalState none;
  for (const Layer& stage : stages_) residual = stage.Run(residual, pass, none);

  const at::Tensor hidden = residual.Mixed();
  // The head is read once for the whole block: reading it is most of a small batch's cost.
  const at::Tensor logits = (*head_)(norm_(hidden));
  for (int slot = 0; slot < draft.block && !previous.empty(); ++slot) {
    const auto at_slot = [&](const at::Tensor& rows) { return rows.slice(0, slot, {}, draft.block); };
    const at::Tensor markov = Lookup(*markov_embedding_, previous);
    previous = choose(at_slot(logits) + (*markov_head_)(markov),
                      (*confidence_)(at::cat({at_slot(hidden), markov}, 1)).squeeze(1));
  }
}

}  // namespace baton::v41
