#include "model/routing.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <span>

#include "absl/log/check.h"
#include "model/layers.h"

namespace baton {

Routing::Routing(const ModelFacts& facts, int64_t tokens, const at::Tensor& replay)
    : record_(at::empty({tokens, facts.moe_layers, facts.experts_per_token}, at::kInt).fill_(-1)) {
  if (!replay.defined()) return;
  CHECK(replay.sizes() == record_.sizes()) << "the routing to replay has the wrong shape";
  record_.copy_(replay);
}

Routing Routing::ForRows(std::span<const int32_t> rows) const {
  Routing narrowed = *this;
  narrowed.rows_ = rows;
  return narrowed;
}

at::Tensor Routing::Choose(int moe_layer, const at::Tensor& preferences) const {
  const at::Tensor host = preferences.detach().to(at::kCPU, at::kFloat).contiguous();
  const int64_t tokens = host.size(0), experts = host.size(1), layers = record_.size(1), count = record_.size(2);
  const float* scores = host.const_data_ptr<float>();
  int32_t* record = record_.mutable_data_ptr<int32_t>();
  at::Tensor result = at::empty({tokens, count}, at::kLong);
  int64_t* out = result.mutable_data_ptr<int64_t>();
  for (int64_t token = 0; token < tokens; ++token) {
    const int64_t row = rows_.empty() ? token : rows_[token];
    const std::span<int32_t> chosen(record + (row * layers + moe_layer) * count, count);
    if (chosen[0] < 0)
      std::ranges::copy(TopIndices(std::span(scores + token * experts, experts), count), chosen.begin());
    for (const int32_t expert : chosen) {
      CHECK(expert >= 0 && expert < experts) << "cannot replay expert " << expert;
      *out++ = expert;
    }
  }
  return result;
}

}  // namespace baton
