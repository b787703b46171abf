#include "model/model.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "absl/log/check.h"
#include "base/allocator.h"
#include "base/files.h"
#include "base/random.h"
#include "base/status.h"
#include "model/blueprint.h"
#include "model/kernels/parallel_for.h"
#include "model/ranks/messages.h"
#include "model/safetensors.h"
#include "model/weight_files.h"

namespace baton {
namespace {

absl::StatusOr<at::Device> OpenDevice(const std::string& name) {
  try {
    const at::Tensor probe = at::empty({1}, at::Device(name)).zero_();
    CHECK_EQ(probe.item<float>(), 0);
    return probe.device();
  } catch (const c10::Error& error) {
    const std::string_view cause = error.what_without_backtrace();
    return BadInput("cannot use the device \"", name,
                    "\": ", cause.substr(0, std::min(cause.find('\n'), cause.find(". "))));
  }
}

absl::Status Allocate(Weights& weights, at::Device device, bool packed) {
  try {
    for (Parameter& parameter : weights.parameters()) {
      if (packed && StaysPacked(parameter)) continue;
      const at::TensorOptions options = at::TensorOptions(at::kFloat).device(device);
      parameter.value =
          parameter.placement.held ? at::empty(parameter.shape, options) : HollowTensor(parameter.shape, options);
    }
    return absl::OkStatus();
  } catch (const c10::Error& error) {
    return BadInput("the model is too large for memory: ", error.what_without_backtrace());
  }
}

// Draws on the CPU, so that a seed means the same weights on every device, and however they are divided.
void Initialize(const Weights& weights, uint64_t seed) {
  const at::Generator generator = at::detail::createCPUGenerator(Scramble(seed));
  for (const Parameter& parameter : weights.parameters()) {
    const Initializer& initializer = parameter.initializer;
    const bool held = parameter.placement.held;
    if (!initializer.values.empty()) {
      if (held) parameter.value.copy_(at::tensor(initializer.values, at::kFloat).view(parameter.shape));
      continue;
    }
    const at::Tensor host = held && parameter.value.is_cpu() ? parameter.value : at::empty(parameter.shape, at::kFloat);
    host.normal_(initializer.mean, initializer.deviation, generator);
    if (held) parameter.value.copy_(host);
  }
}

absl::Status AddRoundedCopies(Blueprint& blueprint) {
  std::set<const Parameter*> chosen = {blueprint.architecture().head().weight};
  for (const Linear& linear : blueprint.weights().linears()) {
    if (linear.adaptable) chosen.insert(linear.weight);
  }
  try {
    for (Parameter& parameter : blueprint.weights().parameters()) {
      if (!chosen.contains(&parameter)) continue;
      parameter.rounded = parameter.placement.held
                              ? parameter.value.to(at::kBFloat16)
                              : HollowTensor(parameter.shape, parameter.value.options().dtype(at::kBFloat16));
    }
    return absl::OkStatus();
  } catch (const c10::Error& error) {
    return BadInput("the model is too large for memory: ", error.what_without_backtrace());
  }
}

at::Tensor HollowLike(const at::Tensor& tensor) { return HollowTensor(tensor.sizes(), tensor.options()); }

// It goes where the weight of its layer is.
const Parameter* AddAdapter(Weights& weights, const Linear& layer, std::string name, const at::Tensor& value) {
  const Placement& placement = layer.weight->placement;
  return weights.Add(Parameter{.name = std::move(name),
                               .shape = value.sizes().vec(),
                               .adapter = true,
                               .value = placement.held ? value : HollowLike(value),
                               .placement = placement});
}

at::Tensor FrozenValue(const Parameter& parameter) {
  if (!parameter.value.defined()) return {};
  if (!parameter.placement.held) return HollowLike(parameter.value);
  return parameter.value.requires_grad() ? parameter.value.detach().clone() : parameter.value.detach();
}

// What hashing the whole matrix in float32 would give.
template <typename Matrix>
uint64_t HashRows(const Matrix& matrix, const std::vector<int64_t>& shape, uint64_t seed) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset_withSeed(state.get(), seed);
  std::vector<float> values(shape[1]);
  for (int64_t row = 0; row < shape[0]; ++row) {
    matrix.ReadRow(row, values.data());
    XXH3_64bits_update(state.get(), values.data(), values.size() * sizeof(float));
  }
  return XXH3_64bits_digest(state.get());
}

uint64_t Hash(const Parameter& parameter, uint64_t seed) {
  if (parameter.packed) return HashRows(*parameter.packed, parameter.shape, seed);
  if (parameter.mapped) return HashRows(*parameter.mapped, parameter.shape, seed);
  const at::Tensor host = parameter.value.detach().cpu();
  return XXH3_64bits_withSeed(host.const_data_ptr(), host.nbytes(), seed);
}

}  // namespace

Model::Model(std::unique_ptr<Blueprint> blueprint, at::Device device, bool packed)
    : blueprint_(std::move(blueprint)), device_(device), packed_(packed) {}

Model::~Model() = default;

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const fs::path& folder, const ModelOptions& options) {
  const c10::InferenceMode ordinary_tensors(false);  // Others could be neither trained nor reloaded outside that mode.
  ASSIGN_OR_RETURN(std::unique_ptr<Blueprint> blueprint, Blueprint::Read(folder / kConfigFile, options.exact_kv));
  RETURN_IF_ERROR(blueprint->Divide(options.division));
  ASSIGN_OR_RETURN(const at::Device device, OpenDevice(options.device));
  const bool packed = options.packed && !options.bfloat16 && !options.random_init && device.is_cpu();
  if (device.is_cpu() && !packed) RETURN_IF_ERROR(blueprint->CheckMemory(1));
  std::optional<WeightFiles> files;
  if (!options.random_init) {
    ASSIGN_OR_RETURN(files,
                     packed ? WeightFiles::OpenToPack(folder, *blueprint) : WeightFiles::Open(folder, *blueprint));
  }
  if (blueprint->architecture().NeedsTokenizer()) RETURN_IF_ERROR(blueprint->LoadTokenizer());

  RETURN_IF_ERROR(WithContext(Allocate(blueprint->weights(), device, packed), folder.string()));
  if (packed) KeepFreedMemory();  // Each forward pass frees its activations, and the next wants as many.
  if (files) {
    RETURN_IF_ERROR(packed ? files->ReadPacked(blueprint->weights()) : files->Read());
  } else {
    Initialize(blueprint->weights(), options.seed);
  }
  if (options.bfloat16) RETURN_IF_ERROR(WithContext(AddRoundedCopies(*blueprint), folder.string()));
  return std::unique_ptr<Model>(new Model(std::move(blueprint), device, packed));
}

const ModelFacts& Model::facts() const { return blueprint_->facts(); }
const Weights& Model::weights() const { return blueprint_->weights(); }
at::Device Model::device() const { return device_; }
const Ranks* Model::ranks() const { return blueprint_->division().ranks; }
const Linear& Model::head() const { return blueprint_->architecture().head(); }
const Drafter* Model::drafter() const { return blueprint_->architecture().drafter(); }

ForwardResult Model::Forward(TokenBatch& batch, const at::Tensor& replay) const {
  Routing routing(facts(), batch.layout().size(), replay);
  at::Tensor hidden;
  const auto forward = [&] { hidden = blueprint_->architecture().Forward(batch, routing); };
  // Up to this size, LibTorch would give its own operations one thread anyway.
  constexpr int64_t kFewActivations = 1 << 15;
  const bool few = batch.layout().size() * facts().hidden_size <= kFewActivations;
  packed_&& few ? WithThreadsStandingBy(forward) : forward();
  return {.hidden = std::move(hidden), .routing = routing.record()};
}

void Model::TrainAllWeights() {
  CHECK(!packed_) << "packed weights cannot be trained";
  for (const Parameter& parameter : weights().parameters()) parameter.value.set_requires_grad(parameter.differentiable);
}

absl::Status Model::AttachLora(const LoraOptions& options) {
  Weights& all = blueprint_->weights();
  CHECK(!all.parameters().back().adapter) << "the model has adapters already";
  constexpr int kMaxRank = 1 << 12;
  if (options.rank < 1 || options.rank > kMaxRank) {
    return BadInput("the LoRA rank must be from 1 to ", kMaxRank, ", not ", options.rank);
  }
  RETURN_IF_ERROR(blueprint_->CheckLoraTargets(options.targets));

  const at::Generator generator = at::detail::createCPUGenerator(Scramble(options.seed));
  for (Linear& linear : all.linears()) {
    const auto is_target = [&](const std::string& target) { return IsLoraTarget(linear, target); };
    if (options.targets.empty() ? !linear.adaptable : std::ranges::none_of(options.targets, is_target)) continue;
    const int64_t out = linear.weight->shape[0], in = linear.weight->shape[1];
    const double bound = 1 / std::sqrt(in);
    const at::Tensor a = at::empty({options.rank, in}, at::kFloat).uniform_(-bound, bound, generator).to(device_);
    linear.lora_a = AddAdapter(all, linear, linear.name + ".lora_A.weight", a);
    linear.lora_b = AddAdapter(all, linear, linear.name + ".lora_B.weight", a.new_zeros({out, options.rank}));
    for (const Parameter* adapter : {linear.lora_a, linear.lora_b}) adapter->value.set_requires_grad(true);
    linear.lora_scale = options.alpha / options.rank;
  }
  return absl::OkStatus();
}

std::vector<const Parameter*> Model::TrainableParameters() const {
  std::vector<const Parameter*> trainable;
  for (const Parameter& parameter : weights().parameters()) {
    if (parameter.placement.held && parameter.value.defined() && parameter.value.requires_grad())
      trainable.push_back(&parameter);
  }
  return trainable;
}

void Model::RefreshRoundedCopies() {
  for (const Parameter& parameter : weights().parameters()) {
    if (parameter.placement.held && parameter.rounded.defined()) parameter.rounded.copy_(parameter.value.detach());
  }
}

std::unique_ptr<Model> Model::Snapshot() const {
  std::unique_ptr<Blueprint> copy = blueprint_->Redeclare();
  Weights& copies = copy->weights();
  for (size_t i = 0; i < copies.parameters().size(); ++i) {
    const Parameter& original = weights().parameters()[i];
    Parameter& parameter = copies.parameters()[i];
    parameter.value = FrozenValue(original);
    parameter.packed = original.packed;
    parameter.mapped = original.mapped;
    if (!original.rounded.defined()) continue;
    parameter.rounded = !original.placement.held         ? HollowLike(original.rounded)
                        : original.value.requires_grad() ? original.rounded.clone()
                                                         : original.rounded;
  }
  for (size_t i = 0; i < copies.linears().size(); ++i) {
    const Linear& original = weights().linears()[i];
    if (original.lora_a == nullptr) continue;
    Linear& linear = copies.linears()[i];
    linear.lora_a = AddAdapter(copies, linear, original.lora_a->name, FrozenValue(*original.lora_a));
    linear.lora_b = AddAdapter(copies, linear, original.lora_b->name, FrozenValue(*original.lora_b));
    linear.lora_scale = original.lora_scale;
  }
  return std::unique_ptr<Model>(new Model(std::move(copy), device_, packed_));
}

absl::Status Model::Reload(const fs::path& folder) {
  ASSIGN_OR_RETURN(const WeightFiles files,
                   packed_ ? WeightFiles::OpenToPack(folder, *blueprint_) : WeightFiles::Open(folder, *blueprint_));
  RETURN_IF_ERROR(packed_ ? files.ReadPacked(blueprint_->weights()) : files.Read());
  RefreshRoundedCopies();
  return absl::OkStatus();
}

absl::Status Model::Save(const fs::path& folder) const {
  CHECK(!packed_) << "packed weights cannot be saved";
  std::string file = kWeightsFile;
  if (ranks() != nullptr) {
    file = ShardName("model", ranks()->rank, ranks()->size);
    RETURN_IF_ERROR(ranks()->rank == 0 ? WriteShardIndex(folder, weights(), ranks()->size) : CreateFolders(folder));
  }
  if (ranks() == nullptr || ranks()->rank == 0) RETURN_IF_ERROR(blueprint_->SaveAllButWeights(folder));
  std::vector<NamedTensor> tensors;
  for (const Parameter& parameter : weights().parameters()) {
    if (!parameter.adapter && parameter.placement.held)
      tensors.push_back({.name = parameter.name, .value = parameter.value});
  }
  RETURN_IF_ERROR(WriteSafetensors(folder / file, tensors));
  return SyncPath(folder);
}

absl::Status Model::SaveTokenizer(const fs::path& folder) const { return blueprint_->SaveTokenizer(folder); }

uint64_t Model::Checksum() const {
  uint64_t checksum = 0;
  const std::deque<Parameter>& all = weights().parameters();
  for (size_t i = 0; i < all.size(); ++i) {
    const Placement& placement = all[i].placement;
    if (placement.held) checksum = Hash(all[i], checksum);
    // Each hash is the seed of the next, so it moves on with the owner.
    if (ranks() != nullptr && (i + 1 == all.size() || all[i + 1].placement.owner != placement.owner)) {
      checksum = ShareNumber(*ranks()->files, checksum, placement.owner);
    }
  }
  return checksum;
}

}  // namespace baton
