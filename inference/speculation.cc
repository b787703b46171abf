#include "inference/speculation.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "inference/kv_cache.h"
#include "inference/paged_batch.h"
#include "model/drafter.h"
#include "model/model.h"

namespace baton {
namespace {

// The least estimated chance, that a proposal and all before it are accepted, for which it gets a row.
constexpr float kLeastChance = 0.1;

void DraftTogether(const Model& model, KvCache& cache, std::span<const DraftRequest> requests,
                   std::span<std::vector<int32_t>> proposals) {
  std::vector<Segment> segments;
  for (const DraftRequest& request : requests) segments.push_back(request.pending);
  PagedBatch batch(cache, segments, PagedBatch::Kind::kDraft, model.facts().draft_block);
  std::vector<float> chances(requests.size(), 1);  // 0 once a request has all its proposals.
  model.drafter()->Propose(batch, [&](const at::Tensor& all_logits, const at::Tensor& confidence) {
    const at::Tensor logits = all_logits.to(at::kCPU, at::kFloat).contiguous();
    const at::Tensor estimates = confidence.to(at::kCPU, at::kFloat).sigmoid().contiguous();
    std::vector<int32_t> chosen(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      const float chance = std::exchange(chances[i], 0) * estimates.const_data_ptr<float>()[i];
      if (!(chance >= kLeastChance)) continue;
      const DraftRequest& request = requests[i];
      const absl::StatusOr<SampledToken> token =
          SampleToken(std::span(logits.const_data_ptr<float>() + i * logits.size(1), logits.size(1)), request.rule,
                      RandomUnit(request.seed, request.pending.end() + proposals[i].size()));
      if (!token.ok()) continue;
      proposals[i].push_back(chosen[i] = token->token);
      if (std::ssize(proposals[i]) < request.most) chances[i] = chance;
    }
    return std::ranges::max(chances) > 0 ? chosen : std::vector<int32_t>();
  });
}

}  // namespace

std::vector<std::vector<int32_t>> DraftProposals(const Model& model, KvCache& cache,
                                                 std::span<const DraftRequest> requests) {
  std::vector<std::vector<int32_t>> proposals(requests.size());
  const size_t at_once = cache.scratch_rows() / model.facts().draft_block;
  for (size_t first = 0; first < requests.size(); first += at_once) {
    const size_t count = std::min(at_once, requests.size() - first);
    DraftTogether(model, cache, requests.subspan(first, count), std::span(proposals).subspan(first, count));
  }
  return proposals;
}

}  // namespace baton
