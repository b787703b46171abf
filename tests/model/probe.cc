// Runs sequences through a model as one packed batch, and writes what the Python tests compare.
//   probe REQUEST.json OUT.safetensors
// The loss is the sum over the sequences of their mean next-token loss. With "serve", see Serve.
// "images" lists [sequence, position, path] in order.
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <map>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "inference/forward_pass.h"
#include "inference/paged_batch.h"
#include "model/drafter.h"
#include "model/image/patches.h"
#include "model/model.h"
#include "model/packed_batch.h"
#include "model/safetensors.h"

namespace baton {
namespace {

using Images = std::vector<std::tuple<size_t, int, std::string>>;

// Prefills the sequences one after another on a cache with room for two sequences' windows. Gives the logits of the
// last one's decoder rows, and with "draft" the greedy draft that follows it.
std::vector<NamedTensor> Serve(const Model& model, std::vector<std::vector<int32_t>> ids, const Images& images,
                               const Json& options) {
  proto::EngineSpec spec;
  spec.set_max_sequences(1);
  spec.set_max_batch_tokens(options.value("chunk", 0));
  spec.set_bounded_replay(options.value("bounded", false));
  spec.set_draft_tokens(options.value("draft", false) ? 1 : 0);
  const EngineLimits limits = EngineLimits::For(model.facts(), spec).value();
  const at::NoGradGuard no_grad;
  KvCache cache(model.facts(), limits, model.device());
  Scheduler scheduler(limits.scheduler);
  ImageCache image_cache(model.facts().vision.get());
  for (const auto& [id, position, path] : images)
    CHECK_OK(image_cache.Add(id, ReadFile(path).value(), position, ids[id]));
  at::Tensor logits;
  for (size_t id = 0; id < ids.size(); ++id) {
    if (id > 0) scheduler.Remove(id - 1);
    scheduler.Add(id, ids[id]);
    std::vector<at::Tensor> hidden;
    for (BatchPlan plan; plan.draws.empty();) {
      plan = scheduler.Plan();
      hidden.push_back(RunPlan(model, plan, cache, scheduler, &image_cache));
    }
    logits = model.head()(at::cat(hidden));
  }
  if (limits.draft_tokens == 0) return {{"logits", logits}};

  scheduler.Append(ids.size() - 1, logits[-1].argmax().item<int>());
  const Segment pending = scheduler.Pending(ids.size() - 1);
  PagedBatch batch(cache, {&pending, 1}, PagedBatch::Kind::kDraft, model.facts().draft_block);
  std::vector<at::Tensor> all_logits, confidences;
  model.drafter()->Propose(batch, [&](const at::Tensor& own, const at::Tensor& confidence) {
    all_logits.push_back(own);
    confidences.push_back(confidence);
    return std::vector<int32_t>{own.argmax().item<int>()};
  });
  return {{"logits", logits}, {"draft.logits", at::cat(all_logits)}, {"draft.confidence", at::cat(confidences)}};
}

absl::Status Probe(const char* request_file, const char* out) {
  ASSIGN_OR_RETURN(const Json request, ReadJsonFile(request_file));
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, Model::Load(request["folder"].get<std::string>(),
                                                                   {.random_init = request.value("random_init", false),
                                                                    .exact_kv = request.value("exact_kv", true)}));
  if (request.contains("save")) RETURN_IF_ERROR(model->Save(request["save"].get<std::string>()));
  if (request.value("gradients", true)) model->TrainAllWeights();

  const std::vector<std::vector<int32_t>> ids = request["sequences"];
  const Images images = request.value("images", Images());
  if (request.contains("serve")) return WriteSafetensors(out, Serve(*model, ids, images, request["serve"]));

  std::vector<std::vector<int32_t>> marked = ids;
  std::map<std::string, ImagePatches> patches;
  std::vector<std::vector<PackedImage>> placed(ids.size());
  for (const auto& [id, position, path] : images) {
    ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
    RETURN_IF_ERROR(MarkSpan(model->facts().vision.get(), file, position, marked[id]).status());
    ASSIGN_OR_RETURN(patches[path], ReadPatches(*model->facts().vision, file));
    placed[id].push_back({position, &patches[path]});
  }
  std::vector<PackedSequence> sequences(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) sequences[i] = {.tokens = marked[i], .images = placed[i]};
  PackedBatch batch(model->facts(), sequences);
  double indexer_loss = 0;
  const std::vector<int32_t> row_uses(batch.layout().size(), 1);
  batch.set_training({.recompute_layers = request.value("recompute", false),
                      .indexer_loss_weight = request.value("indexer_loss_weight", 0.0F),
                      .indexer_loss = &indexer_loss,
                      .row_uses = row_uses});
  for (const Parameter& parameter : model->weights().parameters()) {
    if (request.contains("indexer_loss_weight") && parameter.name.find(".indexer.") != std::string::npos) {
      parameter.value.set_requires_grad(true);
    }
  }
  const ForwardResult result = model->Forward(batch);

  std::vector<NamedTensor> tensors;
  at::Tensor loss = result.hidden.new_zeros({});
  for (size_t i = 0; i < ids.size(); ++i) {
    const at::Tensor rows = at::tensor(batch.rows(i), at::kLong), next = at::tensor(ids[i], at::kLong).slice(0, 1);
    const at::Tensor logits = model->head()(result.hidden.index_select(0, rows));
    loss = loss.sub(logits.log_softmax(1).gather(1, next.unsqueeze(1)).mean());
    tensors.push_back({absl::StrCat("logits.", i), logits});
    tensors.push_back({absl::StrCat("routing.", i), result.routing.index_select(0, rows).to(at::kFloat)});
  }
  if (loss.requires_grad()) loss.backward();
  if (indexer_loss != 0) tensors.push_back({"indexer_loss", loss.new_full({}, indexer_loss)});
  for (const Parameter* parameter : model->TrainableParameters()) {
    if (parameter->value.grad().defined()) tensors.push_back({"grad." + parameter->name, parameter->value.grad()});
  }
  return WriteSafetensors(out, tensors);
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  CHECK_EQ(argc, 3);
  return baton::ReportAndExitCode(baton::Probe(argv[1], argv[2]));
}
