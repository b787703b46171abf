#include "model/expert_exchange.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>

#include <vector>

#include "model/experts.h"
#include "model/kernels/custom_gradient.h"
#include "model/ranks/messages.h"

namespace baton {
namespace {

// [ranks, experts]: how many rows each rank has for each expert.
at::Tensor LoadsOfAllRanks(Collectives& host, std::span<const int64_t> own) {
  const std::vector<int64_t> one_each(host.size(), 1);
  const at::Tensor row = at::tensor(at::IntArrayRef(own.data(), own.size()), at::kLong);
  return host.AllToAll(row.repeat({host.size(), 1}), one_each, one_each);
}

// A differentiable AllToAll. It is in every rank's graph, even in one whose own rows need no gradient.
at::Tensor SendRows(Collectives& ranks, const at::Tensor& rows, const std::vector<int64_t>& outgoing,
                    const std::vector<int64_t>& incoming) {
  at::Tensor arrived = ranks.AllToAll(rows.detach().contiguous(), outgoing, incoming);
  if (!at::GradMode::is_enabled()) return arrived;
  AttachGradient({rows, at::empty({0}).requires_grad_()}, {arrived}, {},
                 [&ranks, outgoing, incoming](const Tensors& /*saved*/, const Tensors& gradients) {
                   return Tensors{ranks.AllToAll(gradients[0], incoming, outgoing), at::Tensor()};
                 });
  return arrived;
}

// `arrived` is sorted by sender and then by expert, and so is the result.
at::Tensor RunArrivedRows(const ExpertGroup& group, const at::Tensor& all_loads, const at::Tensor& arrived) {
  if (arrived.size(0) == 0) return arrived;
  const auto loads = all_loads.accessor<int64_t, 2>();
  std::vector<int64_t> expert_of_row;
  for (int64_t sender = 0; sender < loads.size(0); ++sender) {
    for (int64_t expert = 0; expert < loads.size(1); ++expert) {
      if (group.placement(expert).held) expert_of_row.insert(expert_of_row.end(), loads[sender][expert], expert);
    }
  }
  const SortedPairs sorted = SortByExpert(expert_of_row, /*slots=*/1, std::ssize(group.experts));
  return GatherRows(RunSortedRows(group.experts, sorted.loads, GatherRows(arrived, sorted.token_of_row)),
                    sorted.row_of_pair);
}

}  // namespace

at::Tensor ExchangeWithExperts(const ExpertGroup& group, std::span<const int64_t> loads, const at::Tensor& rows) {
  const Ranks& ranks = *group.ranks;
  if (group.led_by_rank_zero && ranks.rank == 0) ShareNumber(*ranks.host, group.index);
  const at::Tensor all_loads = LoadsOfAllRanks(*ranks.host, loads);
  const auto loads_of = all_loads.accessor<int64_t, 2>();
  std::vector<int64_t> sent(ranks.size), received(ranks.size);
  for (int64_t expert = 0; expert < std::ssize(loads); ++expert) {
    sent[group.placement(expert).owner] += loads[expert];
    if (!group.placement(expert).held) continue;
    for (int sender = 0; sender < ranks.size; ++sender) received[sender] += loads_of[sender][expert];
  }
  const at::Tensor arrived = SendRows(*ranks.tensors, rows, sent, received);
  return SendRows(*ranks.tensors, RunArrivedRows(group, all_loads, arrived), received, sent);
}

void ServeExpertsOnce(const Weights& weights) {
  const c10::InferenceMode inference_mode;
  const Ranks& ranks = *weights.expert_groups().front().ranks;
  const ExpertGroup& group = weights.expert_groups().at(ShareNumber(*ranks.host, 0));
  const int64_t width = group.experts.front().gate->weight->shape[1];
  ExchangeWithExperts(group, std::vector<int64_t>(group.experts.size()),
                      at::empty({0, width}, at::TensorOptions(at::kFloat).device(ranks.tensors->device())));
}

}  // namespace baton
