#include "trainer/trainer.h"

#include <string>
#include <utility>
#include <vector>

#include "base/allocator.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/status.h"
#include "model/ranks/messages.h"
#include "model/safetensors.h"
#include "model/trained_weights.h"
#include "trainer/manifest.h"
#include "trainer/serial_aten.h"
#include "trainer/state_files.h"
#include "trainer/steering.h"

namespace baton {
namespace {

constexpr char kOptimizerFiles[] = "optimizer";
constexpr char kReferenceFiles[] = "reference";
constexpr char kChecksumKey[] = "weights_checksum";

std::vector<NamedTensor> TrainableTensors(const Model& model) {
  std::vector<NamedTensor> tensors;
  for (const Parameter* parameter : model.TrainableParameters()) tensors.push_back({parameter->name, parameter->value});
  return tensors;
}

AdamWOptions OptimizerOptions(const proto::TrainerSpec& spec, const Ranks* ranks) {
  return {.beta1 = spec.beta1(),
          .beta2 = spec.beta2(),
          .epsilon = spec.epsilon(),
          .weight_decay = spec.weight_decay(),
          .max_grad_norm = spec.max_grad_norm(),
          .ranks = ranks != nullptr ? ranks->host : nullptr};
}

absl::Status CheckMemory(const Model& model, const proto::TrainerSpec& spec) {
  // A trainable value has a gradient, two moments, and with a KL term a copy in the reference.
  const int copies = spec.kl_weight() > 0 ? 5 : 4;
  uint64_t needed = 0;
  for (const Parameter& parameter : model.weights().parameters()) {
    if (parameter.placement.held) needed += parameter.value.nbytes() * (parameter.value.requires_grad() ? copies : 1);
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
      optimizer_(TrainableTensors(model), OptimizerOptions(spec_, model.ranks())) {}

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
  return Agree(file_ranks(), SaveTrainedWeights(model_, base_name_, folder));
}

absl::Status Trainer::SaveCheckpoint(const fs::path& folder) const {
  RETURN_IF_ERROR(SaveWeights(folder));
  RETURN_IF_ERROR(Agree(file_ranks(), SaveState(folder, model_.Checksum())));
  if (!is_first_rank()) return absl::OkStatus();
  return WriteManifest(folder, model_.ranks() != nullptr ? kCheckpointVersion : kWholeCheckpointVersion);
}

absl::Status Trainer::LoadCheckpoint(const fs::path& folder) {
  RETURN_IF_ERROR(Agree(file_ranks(), is_first_rank() ? VerifyManifest(folder) : absl::OkStatus()));
  RETURN_IF_ERROR(Agree(file_ranks(), LoadTrainedWeights(folder, model_)));
  return Agree(file_ranks(), LoadState(folder, model_.Checksum()));
}

absl::Status Trainer::SaveState(const fs::path& folder, uint64_t checksum) const {
  const StateFiles optimizer_files(folder, kOptimizerFiles);
  RETURN_IF_ERROR(optimizer_files.Write(model_.ranks(), optimizer_.State(), {{kChecksumKey, absl::StrCat(checksum)}}));
  if (reference_ == nullptr) return absl::OkStatus();
  return StateFiles(folder, kReferenceFiles).Write(model_.ranks(), ReferenceTensors());
}

absl::Status Trainer::LoadState(const fs::path& folder, uint64_t checksum) {
  const StateFiles optimizer_files(folder, kOptimizerFiles), reference_files(folder, kReferenceFiles);
  // An adapter's checkpoint does not hold its base, which may have been replaced since.
  ASSIGN_OR_RETURN(auto metadata, optimizer_files.Metadata());
  if (metadata[kChecksumKey] != absl::StrCat(checksum)) {
    return BadInput(folder.string(), " was trained from other weights than those now in ", base_name_);
  }
  RETURN_IF_ERROR(optimizer_files.Read(optimizer_.State()));
  if (spec_.kl_weight() == 0 || !reference_files.Exist()) return absl::OkStatus();
  reference_ = model_.Snapshot();
  RETURN_IF_ERROR(reference_files.Read(ReferenceTensors()));
  reference_->RefreshRoundedCopies();
  return absl::OkStatus();
}

std::vector<NamedTensor> Trainer::ReferenceTensors() const {
  std::vector<NamedTensor> tensors;
  const auto& copies = reference_->weights().parameters();
  for (size_t i = 0; i < copies.size(); ++i) {
    const Parameter& original = model_.weights().parameters()[i];
    if (original.placement.held && original.value.requires_grad()) tensors.push_back({copies[i].name, copies[i].value});
  }
  return tensors;
}

}  // namespace baton
