#include "inference/kv_cache.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>

#include "base/status.h"

namespace baton {
namespace {

constexpr int kLeastPageTokens = 16;
constexpr int kMostPageTokens = 1 << 16;

int64_t PageFloats(std::span<const StreamSpec> streams, int page_tokens) {
  int64_t floats = 0;
  for (const StreamSpec& stream : streams) floats += int64_t{stream.width} * (page_tokens / stream.tokens_per_entry);
  return floats;
}

}  // namespace

at::Tensor IndexTensor(std::span<const int64_t> indices, at::Device device) {
  const at::Tensor tensor = at::empty({std::ssize(indices)}, at::kLong);
  std::ranges::copy(indices, tensor.data_ptr<int64_t>());
  return tensor.to(device);
}

absl::StatusOr<PageShape> PageShape::For(std::span<const StreamSpec> streams) {
  int64_t unit = 1;
  for (const StreamSpec& stream : streams) {
    unit = std::lcm(unit, stream.tokens_per_entry);
    if (unit > kMostPageTokens) {
      return BadInput("the model's KV compression ratios need a common multiple of at most ", kMostPageTokens);
    }
  }
  const int tokens = (kLeastPageTokens + unit - 1) / unit * unit;
  return PageShape{.tokens = tokens, .bytes = PageFloats(streams, tokens) * int64_t{sizeof(float)}};
}

KvCache::KvCache(std::span<const StreamSpec> streams, int pages, int page_tokens, at::Device device)
    : streams_(streams.begin(), streams.end()), pages_(pages), page_tokens_(page_tokens) {
  // One large block is mapped by itself, and so goes back to the system when it is freed.
  const at::Tensor memory =
      at::empty({pages * PageFloats(streams, page_tokens)}, at::TensorOptions(device).dtype(at::kFloat));
  int64_t used = 0;
  for (const StreamSpec& stream : streams) {
    const int64_t rows = int64_t{pages} * (page_tokens_ / stream.tokens_per_entry);
    tables_.push_back(memory.narrow(0, used, rows * stream.width).view({rows, stream.width}));
    used += rows * stream.width;
  }
}

void KvCache::CopyPages(std::span<const PageCopy> copies) {
  if (copies.empty()) return;
  std::vector<int64_t> from;
  std::vector<int64_t> to;
  for (const PageCopy& copy : copies) {
    from.push_back(copy.from);
    to.push_back(copy.to);
  }
  const at::Tensor sources = IndexTensor(from, tables_.front().device());
  const at::Tensor destinations = IndexTensor(to, tables_.front().device());
  for (const at::Tensor& table : tables_) {
    const at::Tensor pages = table.view({pages_, -1});
    pages.index_copy_(0, destinations, pages.index_select(0, sources));
  }
}

PagedBatch::PagedBatch(KvCache& cache, const BatchPlan& plan) : cache_(cache), plan_(plan) {
  for (const BatchPlan::Segment& segment : plan.segments) {
    const int end = static_cast<int>(segment.tokens.size());
    for (int position = segment.first_position; position < end; ++position) {
      layout_.tokens.push_back(segment.tokens[position]);
      layout_.positions.push_back(position);
      layout_.sequences.push_back(static_cast<int32_t>(segments_.size()));
    }
    segments_.push_back(
        {.first_position = segment.first_position, .tokens = end - segment.first_position, .pages = segment.pages});
  }
}

int32_t PagedBatch::TokenBefore(int64_t row, int distance) const {
  return plan_.segments[layout_.sequences[row]].tokens[layout_.positions[row] - distance];
}

StreamView PagedBatch::Append(int stream, const at::Tensor& entries) {
  Store(stream, entries);
  if (!page_tables_.defined()) page_tables_ = PageTables();
  return {.table = cache_.table(stream),
          .pages = page_tables_,
          .entries_per_page = cache_.page_tokens() / cache_.tokens_per_entry(stream)};
}

at::Tensor PagedBatch::CausalAttention(int key_stream, int value_stream, const at::Tensor& queries,
                                       const at::Tensor& keys, const at::Tensor& values) {
  Store(key_stream, keys.flatten(1));
  Store(value_stream, values.flatten(1));
  return PagedAttention(
      queries,
      {.keys = cache_.table(key_stream), .values = cache_.table(value_stream), .page_tokens = cache_.page_tokens()},
      segments_);
}

void PagedBatch::Store(int stream, const at::Tensor& entries) {
  at::Tensor& rows = new_entry_rows_[cache_.tokens_per_entry(stream)];
  if (!rows.defined()) rows = NewEntryRows(cache_.tokens_per_entry(stream));
  cache_.table(stream).index_copy_(0, rows, entries);
}

// Where in a stream's table the entries go that this batch completes.
at::Tensor PagedBatch::NewEntryRows(int tokens_per_entry) const {
  const int page_tokens = cache_.page_tokens();
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < layout_.size(); ++row) {
    const int position = layout_.positions[row];
    if ((position + 1) % tokens_per_entry != 0) continue;
    const int64_t page = segments_[layout_.sequences[row]].pages[position / page_tokens];
    rows.push_back((page * page_tokens + position % page_tokens) / tokens_per_entry);
  }
  return IndexTensor(rows, cache_.table(0).device());
}

at::Tensor PagedBatch::PageTables() const {
  int64_t longest = 0;
  for (const PagedSegment& segment : segments_) longest = std::max<int64_t>(longest, std::ssize(segment.pages));
  at::Tensor tables = at::zeros({std::ssize(segments_), longest}, at::kInt);
  int32_t* row = tables.data_ptr<int32_t>();
  for (const PagedSegment& segment : segments_) {
    std::ranges::copy(segment.pages, row);
    row += longest;
  }
  return tables;
}

}  // namespace baton
