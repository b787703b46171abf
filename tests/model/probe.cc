// Runs sequences through a model as one packed batch, and writes what the Python tests compare.
//   probe REQUEST.json OUT.safetensors
// The loss is the sum over the sequences of their mean next-token loss.
#include <ATen/ops/tensor.h>

#include <vector>

#include "absl/log/check.h"
#include "base/json.h"
#include "base/status.h"
#include "model/model.h"
#include "model/packed_batch.h"
#include "model/safetensors.h"

namespace baton {
namespace {

absl::Status Probe(const char* request_file, const char* out) {
  ASSIGN_OR_RETURN(const Json request, ReadJsonFile(request_file));
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, Model::Load(request["folder"].get<std::string>(),
                                                                   {.random_init = request.value("random_init", false),
                                                                    .exact_kv = request.value("exact_kv", true)}));
  if (request.contains("save")) RETURN_IF_ERROR(model->Save(request["save"].get<std::string>()));
  if (request.value("gradients", true)) model->TrainAllWeights();

  const std::vector<std::vector<int32_t>> ids = request["sequences"];
  std::vector<PackedSequence> sequences(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) sequences[i].tokens = ids[i];
  PackedBatch batch(model->facts(), sequences);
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
