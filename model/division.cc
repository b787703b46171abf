#include "model/division.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"

namespace baton {
namespace {

absl::flat_hash_map<const Parameter*, int> OwnersOfExperts(const Weights& weights, int ranks) {
  absl::flat_hash_map<const Parameter*, int> owners;
  for (const ExpertGroup& group : weights.expert_groups()) {
    for (size_t i = 0; i < group.experts.size(); ++i) {
      const GatedMlp& expert = group.experts[i];
      for (const Linear* linear : {expert.gate, expert.up, expert.down}) {
        owners[linear->weight] = i * ranks / group.experts.size();
        if (linear->bias != nullptr) owners[linear->bias] = i * ranks / group.experts.size();
      }
    }
  }
  return owners;
}

}  // namespace

void Divide(const Division& division, Weights& weights) {
  if (division.ranks == nullptr) return;
  const bool serving = division.kind == Division::Kind::kServing;
  const bool tokens_travel = division.kind != Division::Kind::kSharded;
  std::vector<int64_t> loads(division.ranks->size);
  const auto place = [&](Parameter& parameter, int owner, bool lent) {
    parameter.placement = {.owner = owner, .held = owner == division.ranks->rank, .lent = lent};
    loads[owner] += parameter.size();
  };

  const auto expert_owners = OwnersOfExperts(weights, division.ranks->size);
  std::vector<Parameter*> others;
  for (Parameter& parameter : weights.parameters()) {
    const auto expert = expert_owners.find(&parameter);
    expert == expert_owners.end() ? others.push_back(&parameter) : place(parameter, expert->second, !tokens_travel);
  }
  std::ranges::stable_sort(others, std::greater(), &Parameter::size);
  for (Parameter* parameter : others) {
    place(*parameter, serving ? 0 : std::ranges::min_element(loads) - loads.begin(), !serving);
  }
  for (ExpertGroup& group : weights.expert_groups()) {
    group.ranks = tokens_travel ? division.ranks : nullptr;
    group.led_by_rank_zero = serving;
  }
}

at::Tensor HollowTensor(at::IntArrayRef shape, const at::TensorOptions& options) {
  at::Tensor hollow = at::empty({0}, options);
  hollow.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  return hollow;
}

void SetMemory(const at::Tensor& hollow, const at::Tensor& memory) {
  hollow.storage().set_data_ptr_noswap(at::DataPtr(memory.defined() ? memory.data_ptr() : nullptr, hollow.device()));
  hollow.storage().set_nbytes(memory.defined() ? hollow.nbytes() : size_t{0});
}

std::string ShardName(std::string_view stem, int rank, int size) {
  return absl::StrFormat("%s-%05d-of-%05d.safetensors", stem, rank + 1, size);
}

}  // namespace baton
