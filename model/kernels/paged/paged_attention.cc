#include "model/kernels/paged/paged_attention.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "model/kernels/device_kernels.h"
#include "model/kernels/paged/attention_tile.h"
#include "model/kernels/parallel_tasks.h"

namespace baton {
namespace {

constexpr int64_t kMultipliesWorthThreads = 1 << 14;

// Appends the table row of each position from 0 to the segment's last.
void AppendTableRows(const PagedSegment& segment, int page_tokens, std::vector<int64_t>& rows) {
  int left = segment.first_position + segment.tokens;
  for (const int64_t page : segment.pages) {
    for (int slot = 0; slot < page_tokens && left > 0; ++slot, --left) rows.push_back(page * page_tokens + slot);
  }
}

at::Tensor PlainSegmentAttention(const at::Tensor& queries, const PagedKv& kv, const PagedSegment& segment) {
  std::vector<int64_t> rows;
  AppendTableRows(segment, kv.page_tokens, rows);
  const int64_t length = std::ssize(rows);
  at::Tensor index = at::empty({length}, at::kLong);
  std::ranges::copy(rows, index.data_ptr<int64_t>());
  index = index.to(queries.device());

  const int64_t head_size = queries.size(2);
  const int64_t kv_heads = kv.keys.size(1) / head_size;
  const auto gather = [&](const at::Tensor& table) {  // [KV heads, 1, length, D]
    return table.index_select(0, index).view({length, kv_heads, 1, head_size}).permute({1, 2, 0, 3});
  };
  const at::Tensor grouped = queries.view({segment.tokens, kv_heads, -1, head_size}).permute({1, 2, 0, 3});
  const at::Tensor scores = grouped.matmul(gather(kv.keys).transpose(2, 3)).div(std::sqrt(head_size));
  const at::Tensor future =
      at::ones({segment.tokens, length}, queries.options().dtype(at::kBool)).triu(segment.first_position + 1);
  const at::Tensor weights = scores.masked_fill(future, -std::numeric_limits<double>::infinity()).softmax(-1);
  return weights.matmul(gather(kv.values)).permute({2, 0, 1, 3}).reshape(queries.sizes());
}

}  // namespace

at::Tensor PlainPagedAttention(const at::Tensor& queries, const PagedKv& kv, std::span<const PagedSegment> segments) {
  std::vector<at::Tensor> outputs;
  int64_t first_token = 0;
  for (const PagedSegment& segment : segments) {
    outputs.push_back(PlainSegmentAttention(queries.narrow(0, first_token, segment.tokens), kv, segment));
    first_token += segment.tokens;
  }
  return at::cat(outputs);
}

at::Tensor PagedAttention(const at::Tensor& queries, const PagedKv& kv, std::span<const PagedSegment> segments) {
  if (const auto& kernel = KernelsFor(queries).paged_attention) return kernel(queries, kv, segments);
  if (!queries.is_cpu() || queries.scalar_type() != at::kFloat) return PlainPagedAttention(queries, kv, segments);

  const int heads = queries.size(1);
  const int head_size = queries.size(2);
  const int kv_heads = kv.keys.size(1) / head_size;
  const AttentionShape shape{
      .heads = heads, .kv_heads = kv_heads, .head_size = head_size, .page_tokens = kv.page_tokens};
  at::Tensor output = at::empty(queries.sizes(), queries.options());

  const int group = heads / kv_heads;
  const bool many_segments = std::ssize(segments) >= 2 * int64_t{ThreadCount()};
  std::vector<AttentionTile> tiles;
  int64_t first_token = 0;
  int64_t multiplies = 0;
  for (const PagedSegment& segment : segments) {
    // A row's KV heads lie side by side, and memory is read fastest in order. But each thread needs a few tiles.
    const int together = many_segments ? std::max(kTileQueries / (segment.tokens * group), 1) : 1;
    for (int kv_head = 0; kv_head < kv_heads; kv_head += together) {
      const int64_t offset = (first_token * heads + kv_head * group) * head_size;
      for (int first = 0; first < segment.tokens * group; first += kTileQueries) {
        tiles.push_back({.queries = queries.const_data_ptr<float>() + offset,
                         .output = output.data_ptr<float>() + offset,
                         .keys = kv.keys.const_data_ptr<float>() + kv_head * head_size,
                         .values = kv.values.const_data_ptr<float>() + kv_head * head_size,
                         .pages = segment.pages.data(),
                         .first_position = segment.first_position,
                         .kv_heads = std::min(together, kv_heads - kv_head),
                         .first_query = first,
                         .end_query = std::min(first + kTileQueries, segment.tokens * group)});
      }
    }
    first_token += segment.tokens;
    multiplies += int64_t{segment.tokens} * (segment.first_position + segment.tokens) * heads * head_size;
  }
  ParallelTasks(std::ssize(tiles), multiplies >= kMultipliesWorthThreads,
                [&](int64_t i) { AttendTile(shape, tiles[i]); });
  return output;
}

}  // namespace baton
