#include "trainer/trainer.h"

#include <string>
#include <utility>
#include <vector>

#include "base/allocator.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/status.h"
#include "model/safetensors.h"
#include "model/trained_weights.h"
#include "trainer/manifest.h"
#include "trainer/serial_aten.h"
#include "trainer/steering.h"

namespace baton {
namespace {

// In a subfolder, because some servers load every safetensors file that lies beside config.json.
constexpr char kStateFolder[] = "trainer_state";
constexpr char kOptimizerFile[] = "optimizer.safetensors";
constexpr char kReferenceFile[] = "reference.safetensors";
constexpr char kChecksumKey[] = "weights_checksum";

std::vector<NamedTensor> TrainableTensors(const Model& model) {
  std::vector<NamedTensor> tensors;
  for (const Parameter* parameter : model.TrainableParameters()) tensors.push_back({parameter->name, parameter->value});
  return tensors;
}

AdamWOptions OptimizerOptions(const proto::TrainerSpec& spec) {
  return {.beta1 = spec.beta1(),
          .beta2 = spec.beta2(),
          .epsilon = spec.epsilon(),
          .weight_decay = spec.weight_decay(),
          .max_grad_norm = spec.max_grad_norm()};
}

absl::Status CheckMemory(const Model& model, const proto::TrainerSpec& spec) {
  // A trainable value has a gradient, two moments, and with a KL term a copy in the reference.
  const int copies = spec.kl_weight() > 0 ? 5 : 4;
  uint64_t needed = 0;
  for (const Parameter& parameter : model.weights().parameters()) {
    needed += parameter.value.nbytes() * (parameter.value.requires_grad() ? copies : 1);
  }
  const MemoryLimit limit = FindMemoryLimit();
  if (needed <= limit.bytes) return absl::OkStatus();
  return BadInput("the model is too large to train: with its optimiser it needs at least ", ByteSizeText(needed),
                  ", and ", limit.source, " is ", ByteSizeText(limit.bytes), "; LoRA of a low rank needs least");
}

}  // namespace

absl::StatusOr<Trainer> Trainer::Create(Model& model, const proto::WorkerSpec& spec) {
  const proto::TrainerSpec& settings = spec.trainer();
  if (settings.lora_rank() == 0) {
    model.TrainAllWeights();
    RETURN_IF_ERROR(EnableSteering(model, settings));
  } else {
    RETURN_IF_ERROR(model.AttachLora({.rank = settings.lora_rank(),
                                      .alpha = settings.lora_alpha(),
                                      .targets = {settings.lora_targets().begin(), settings.lora_targets().end()},
                                      .seed = spec.model().seed()}));
  }
  if (model.device().is_cpu()) RETURN_IF_ERROR(CheckMemory(model, settings));
  KeepFreedMemory();  // Each micro-batch frees its activations, and the next wants as many.
  return Trainer(model, spec);
}

Trainer::Trainer(Model& model, const proto::WorkerSpec& spec)
    : model_(model),
      spec_(spec.trainer()),
      base_name_(spec.model().name()),
      optimizer_(TrainableTensors(model), OptimizerOptions(spec_)) {}

absl::StatusOr<Metrics> Trainer::Step(const proto::Batch& batch) {
  ASSIGN_OR_RETURN(PreparedStep step, Prepare(batch));
  return Apply(std::move(step));
}

absl::StatusOr<Trainer::PreparedStep> Trainer::Prepare(const proto::Batch& batch) {
  const SerialAten serial(spec_.deterministic());
  PreparedStep step{.learning_rate = batch.learning_rate(), .resets_optimizer = batch.first_of_phase()};
  const bool has_kl = batch.objective() == proto::Batch::POLICY && spec_.kl_weight() > 0;
  if (has_kl && batch.first_of_phase()) step.new_reference = model_.Snapshot();
  const Model* reference = step.new_reference != nullptr ? step.new_reference.get() : reference_.get();
  if (has_kl && reference == nullptr) return BadInput("a KL term cannot be added to a run that began without one");
  optimizer_.ZeroGradients();
  ASSIGN_OR_RETURN(step.metrics, AccumulateGradients(model_, reference, batch, spec_, &step.expert_loads));
  return step;
}

absl::StatusOr<Metrics> Trainer::Apply(PreparedStep step) {
  const SerialAten serial(spec_.deterministic());
  if (step.resets_optimizer) optimizer_.Reset();
  if (step.new_reference != nullptr) reference_ = std::move(step.new_reference);
  ASSIGN_OR_RETURN(step.metrics["grad_norm"], optimizer_.Step(step.learning_rate));
  if (!step.expert_loads.empty()) {
    step.metrics["expert_load_max"] = BalanceRouters(model_, step.expert_loads, spec_.router_bias_rate());
  }
  model_.RefreshRoundedCopies();
  return std::move(step.metrics);
}

absl::Status Trainer::SaveWeights(const fs::path& folder) const {
  return SaveTrainedWeights(model_, base_name_, folder);
}

absl::Status Trainer::SaveCheckpoint(const fs::path& folder) const {
  RETURN_IF_ERROR(SaveWeights(folder));
  const fs::path state = folder / kStateFolder;
  RETURN_IF_ERROR(CreateFolders(state));
  RETURN_IF_ERROR(
      WriteSafetensors(state / kOptimizerFile, optimizer_.State(), {{kChecksumKey, absl::StrCat(model_.Checksum())}}));
  if (reference_ != nullptr) RETURN_IF_ERROR(WriteSafetensors(state / kReferenceFile, ReferenceTensors()));
  RETURN_IF_ERROR(SyncPath(state));
  return WriteManifest(folder);
}

absl::Status Trainer::LoadCheckpoint(const fs::path& folder) {
  RETURN_IF_ERROR(VerifyManifest(folder));
  RETURN_IF_ERROR(LoadTrainedWeights(folder, model_));
  const fs::path state = folder / kStateFolder;
  ASSIGN_OR_RETURN(const SafetensorsFile optimizer_file, SafetensorsFile::Open(state / kOptimizerFile));
  // An adapter's checkpoint does not hold its base, which may have been replaced since.
  const auto checksum = optimizer_file.metadata().find(kChecksumKey);
  if (checksum == optimizer_file.metadata().end() || checksum->second != absl::StrCat(model_.Checksum())) {
    return BadInput(folder.string(), " was trained from other weights than those now in ", base_name_);
  }
  RETURN_IF_ERROR(ReadSafetensors(optimizer_file.path(), optimizer_.State()));
  if (std::error_code error; spec_.kl_weight() == 0 || !fs::exists(state / kReferenceFile, error)) {
    return absl::OkStatus();
  }
  reference_ = model_.Snapshot();
  RETURN_IF_ERROR(ReadSafetensors(state / kReferenceFile, ReferenceTensors()));
  reference_->RefreshRoundedCopies();
  return absl::OkStatus();
}

std::vector<NamedTensor> Trainer::ReferenceTensors() const {
  std::vector<NamedTensor> tensors;
  const auto& copies = reference_->weights().parameters();
  for (size_t i = 0; i < copies.size(); ++i) {
    if (model_.weights().parameters()[i].value.requires_grad()) tensors.push_back({copies[i].name, copies[i].value});
  }
  return tensors;
}

}  // namespace baton
