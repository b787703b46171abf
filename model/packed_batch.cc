#include "model/packed_batch.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>

#include "absl/log/check.h"
#include "model/forest_attention.h"
#include "model/kernels/row_ops.h"

namespace baton {
namespace {

// The experts to replay at a position; empty if it chooses freely.
std::span<const int32_t> RoutingAt(const PackedSequence& sequence, size_t position, size_t width) {
  if ((position + 1) * width > sequence.routing.size()) return {};
  return sequence.routing.subspan(position * width, width);
}

const PackedImage& ImageAt(const PackedSequence& sequence, int32_t position) {
  const auto after = std::ranges::upper_bound(sequence.images, position, {}, &PackedImage::position);
  CHECK(after != sequence.images.begin()) << "position " << position << " is marked, but in no image";
  return *std::prev(after);
}

size_t CommonPrefix(const PackedSequence& a, const PackedSequence& b, size_t routing_width) {
  size_t length = 0;
  while (length < std::min(a.tokens.size(), b.tokens.size()) && a.tokens[length] == b.tokens[length] &&
         std::ranges::equal(RoutingAt(a, length, routing_width), RoutingAt(b, length, routing_width))) {
    ++length;
  }
  return length;
}

// In lexicographic order, each sequence shares the most with the one before it, and new nodes come depth first.
std::vector<int32_t> SortedOrder(std::span<const PackedSequence> sequences, size_t routing_width) {
  std::vector<int32_t> order(sequences.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int32_t left, int32_t right) {
    const PackedSequence &a = sequences[left], &b = sequences[right];
    const size_t fork = CommonPrefix(a, b, routing_width);
    if (fork == a.tokens.size() || fork == b.tokens.size()) return a.tokens.size() < b.tokens.size();
    if (a.tokens[fork] != b.tokens[fork]) return a.tokens[fork] < b.tokens[fork];
    return std::ranges::lexicographical_compare(RoutingAt(a, fork, routing_width), RoutingAt(b, fork, routing_width));
  });
  return order;
}

at::Tensor RoutingToReplay(const ModelFacts& facts, std::span<const PackedSequence> sequences,
                           const BatchLayout& layout) {
  if (std::ranges::all_of(sequences, [](const PackedSequence& sequence) { return sequence.routing.empty(); }))
    return {};
  const int64_t width = facts.moe_layers * facts.experts_per_token;
  at::Tensor routing = at::empty({layout.size(), facts.moe_layers, facts.experts_per_token}, at::kInt).fill_(-1);
  int32_t* out = routing.mutable_data_ptr<int32_t>();
  for (int64_t row = 0; row < layout.size(); ++row) {
    std::ranges::copy(RoutingAt(sequences[layout.sequences[row]], layout.positions[row], width), out + row * width);
  }
  return routing;
}

}  // namespace

PackedBatch::PackedBatch(const ModelFacts& facts, std::span<const PackedSequence> sequences)
    : streams_(facts.streams), rows_(sequences.size()) {
  CHECK(!sequences.empty());
  const size_t routing_width = facts.moe_layers * facts.experts_per_token;
  int32_t previous = -1;
  for (const int32_t index : SortedOrder(sequences, routing_width)) {
    const PackedSequence& sequence = sequences[index];
    CHECK(!sequence.tokens.empty());
    std::vector<int32_t>& rows = rows_[index];
    if (previous >= 0) {
      rows.assign(rows_[previous].begin(),
                  rows_[previous].begin() + CommonPrefix(sequences[previous], sequence, routing_width));
    }
    for (size_t position = rows.size(); position < sequence.tokens.size(); ++position) {
      parents_.push_back(rows.empty() ? -1 : rows.back());
      rows.push_back(layout_.size());
      layout_.tokens.push_back(sequence.tokens[position]);
      layout_.positions.push_back(position);
      layout_.sequences.push_back(index);
      if (!IsInImage(sequence.tokens[position])) continue;
      const PackedImage& image = ImageAt(sequence, layout_.positions.back());
      image_rows_.push_back({image.patches, layout_.positions.back() - image.position});
    }
    previous = index;
  }
  routing_ = RoutingToReplay(facts, sequences, layout_);
}

int32_t PackedBatch::TokenBefore(int64_t row, int distance) const {
  return layout_.tokens[rows_[layout_.sequences[row]][layout_.positions[row] - distance]];
}

SpanInputs PackedBatch::EmbedImages(const SpanEmbedder& embed) {
  SpanInputs inputs;
  std::map<const ImagePatches*, int32_t> first_rows;
  int32_t rows = 0;
  for (const ImageRow& row : image_rows_) {
    const auto [first, is_new] = first_rows.try_emplace(row.patches, rows);
    if (is_new) rows += inputs.spans.emplace_back(embed(*row.patches)).size(0);
    inputs.rows.push_back(first->second + row.offset);
  }
  return inputs;
}

PagedRows PackedBatch::Append(int stream, const at::Tensor& entries) {
  const int tokens_per_entry = streams_[stream].tokens_per_entry;
  at::Tensor& pages = page_tables_[tokens_per_entry];
  if (!pages.defined()) pages = PageTable(tokens_per_entry);
  return {.table = Round(stream, entries), .pages = pages};
}

SelectedRows PackedBatch::AppendToWindow(int stream, const at::Tensor& entries) {
  at::Tensor& rows = window_rows_[streams_[stream].window];
  if (!rows.defined()) rows = WindowRows(streams_[stream].window).to(entries.device());
  return {.table = Round(stream, entries), .rows = rows};
}

at::Tensor PackedBatch::CausalAttention(int /*key_stream*/, int /*value_stream*/, const at::Tensor& queries,
                                        const at::Tensor& keys, const at::Tensor& values) {
  if (attention_ == nullptr) attention_ = std::make_shared<const ForestAttention>(parents_, queries.options());
  return attention_->Attend(queries, keys, values);
}

at::Tensor PackedBatch::Round(int stream, const at::Tensor& entries) const {
  const BlockFormat* format = streams_[stream].format;
  return format != nullptr ? RoundBlocks(entries, *format) : entries.contiguous();
}

at::Tensor PackedBatch::WindowRows(int window) const {
  const int width = std::min(window, std::ranges::max(layout_.positions) + 1);
  at::Tensor rows = at::empty({layout_.size(), width}, at::kInt).fill_(-1);
  int32_t* out = rows.mutable_data_ptr<int32_t>();
  for (int64_t row = 0; row < layout_.size(); ++row) {
    const int seen = layout_.positions[row] + 1, count = std::min(width, seen);
    std::copy_n(rows_[layout_.sequences[row]].begin() + seen - count, count, out + row * width);
  }
  return rows;
}

at::Tensor PackedBatch::PageTable(int tokens_per_entry) const {
  std::vector<int32_t> entry_of_row(layout_.size());
  int32_t entries = 0;
  for (int64_t row = 0; row < layout_.size(); ++row) {
    if ((layout_.positions[row] + 1) % tokens_per_entry == 0) entry_of_row[row] = entries++;
  }
  const int64_t width = (std::ranges::max(layout_.positions) + 1) / tokens_per_entry;
  at::Tensor pages = at::empty({std::ssize(rows_), width}, at::kInt);
  int32_t* out = pages.mutable_data_ptr<int32_t>();
  for (const std::vector<int32_t>& rows : rows_) {
    for (int64_t entry = 0; entry < std::ssize(rows) / tokens_per_entry; ++entry) {
      out[entry] = entry_of_row[rows[(entry + 1) * tokens_per_entry - 1]];
    }
    out += width;
  }
  return pages;
}

}  // namespace baton
