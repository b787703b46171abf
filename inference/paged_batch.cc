#include "inference/paged_batch.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "inference/image_cache.h"

namespace baton {

PagedBatch::PagedBatch(KvCache& cache, std::span<const Segment> segments, Kind kind, int draft_block)
    : cache_(cache), segments_(segments), kind_(kind), draft_block_(draft_block) {
  for (int32_t index = 0; index < std::ssize(segments); ++index) {
    const Segment& segment = segments[index];
    const Extent extent = ExtentOf(segment);
    for (int position = extent.first; position < extent.end; ++position) {
      if (position >= segment.decoder_start) decoder_rows_.push_back(layout_.size());
      layout_.tokens.push_back(segment.tokens[std::min(position, segment.end() - 1)]);
      layout_.positions.push_back(position);
      layout_.sequences.push_back(index);
    }
    attention_segments_.push_back(
        {.first_position = extent.first, .tokens = extent.end - extent.first, .pages = segment.pages});
  }
  // With all rows in the decoder, its windows may still start elsewhere than the encoder's.
  const auto differs = [](const Segment& segment) { return segment.decoder_start != segment.encoder_start; };
  if (kind == Kind::kWhole && std::ranges::any_of(segments, differs)) {
    decoder_ = std::make_unique<PagedBatch>(cache, segments, Kind::kDecoder);
  }
}

void PagedBatch::KeepWindows() {
  for (const int stream : written_windows_) {
    const WindowPlaces& places = window_places_.at(cache_.streams()[stream].window);
    if (places.to_ring.numel() == 0) continue;
    cache_.table(stream).index_copy_(0, places.to_ring, cache_.table(stream).index_select(0, places.from_scratch));
  }
  if (decoder_) decoder_->KeepWindows();
}

TokenBatch::Tail PagedBatch::Decoder() {
  if (!decoder_) return {.batch = this};
  return {.batch = decoder_rows_.empty() ? nullptr : decoder_.get(), .rows = decoder_rows_};
}

int32_t PagedBatch::TokenBefore(int64_t row, int distance) const {
  return segments_[layout_.sequences[row]].tokens[layout_.positions[row] - distance];
}

SpanInputs PagedBatch::EmbedImages(const SpanEmbedder& embed) {
  SpanInputs inputs;
  int32_t before = 0;  // Rows of the spans so far.
  for (int64_t row = 0; row < layout_.size(); ++row) {
    if (!IsInImage(layout_.tokens[row])) continue;
    const Segment& segment = segments_[layout_.sequences[row]];
    const int first = layout_.positions[row];
    const ImageCache::Span span = images_->At(segment.sequence, first, embed);
    const int length = static_cast<int>(span.embedding.size(0)), end = std::min(span.position + length, segment.end());
    for (int position = first; position < end; ++position) inputs.rows.push_back(before + position - span.position);
    inputs.spans.push_back(span.embedding);
    before += length;
    row += end - first - 1;
  }
  return inputs;
}

PagedRows PagedBatch::Append(int stream, const at::Tensor& entries) {
  StoreGlobal(stream, entries);
  if (!page_tables_.defined()) page_tables_ = PageTables();
  const StreamSpec& spec = cache_.streams()[stream];
  return {.table = cache_.table(stream),
          .format = spec.format,
          .pages = page_tables_,
          .entries_per_page = static_cast<int>(cache_.shape().Entries(spec))};
}

SelectedRows PagedBatch::AppendToWindow(int stream, const at::Tensor& entries) {
  const StreamSpec& spec = cache_.streams()[stream];
  WindowPlaces& places = window_places_[spec.window];
  if (!places.windows.defined()) places = PlaceWindows(stream);
  cache_.Store(stream, places.new_rows, entries);
  written_windows_.push_back(stream);
  return {.table = cache_.table(stream), .rows = places.windows, .format = spec.format};
}

at::Tensor PagedBatch::CausalAttention(int key_stream, int value_stream, const at::Tensor& queries,
                                       const at::Tensor& keys, const at::Tensor& values) {
  StoreGlobal(key_stream, keys.flatten(1));
  StoreGlobal(value_stream, values.flatten(1));
  return PagedAttention(queries,
                        {.keys = cache_.table(key_stream),
                         .values = cache_.table(value_stream),
                         .page_tokens = cache_.shape().page_tokens},
                        attention_segments_);
}

PagedBatch::Extent PagedBatch::ExtentOf(const Segment& segment) const {
  if (kind_ == Kind::kWhole) return {segment.first_position, segment.end(), segment.encoder_start};
  const int first = std::clamp(segment.decoder_start, segment.first_position, segment.end());
  return {first, kind_ == Kind::kDraft ? first + draft_block_ : segment.end(), segment.decoder_start};
}

void PagedBatch::StoreGlobal(int stream, const at::Tensor& entries) {
  const int tokens_per_entry = cache_.streams()[stream].tokens_per_entry;
  NewEntries& places = new_entries_[tokens_per_entry];
  if (!places.rows.defined()) places = PlaceEntries(tokens_per_entry);
  cache_.Store(stream, places.rows, places.kept.defined() ? entries.index_select(0, places.kept) : entries);
}

PagedBatch::NewEntries PagedBatch::PlaceEntries(int tokens_per_entry) const {
  const int page_tokens = cache_.shape().page_tokens;
  std::vector<int32_t> rows, kept;
  int32_t entries = 0;
  for (int64_t row = 0; row < layout_.size(); ++row) {
    const int position = layout_.positions[row];
    const Segment& segment = segments_[layout_.sequences[row]];
    if ((position + 1) % tokens_per_entry != 0) continue;
    if (position >= segment.cached) {
      rows.push_back((segment.pages[position / page_tokens] * page_tokens + position % page_tokens) / tokens_per_entry);
      kept.push_back(entries);
    }
    ++entries;
  }
  return {.rows = LongTensor(rows, cache_.device()),
          .kept = std::ssize(kept) < entries ? LongTensor(kept, cache_.device()) : at::Tensor()};
}

PagedBatch::WindowPlaces PagedBatch::PlaceWindows(int stream) const {
  const StreamSpec& spec = cache_.streams()[stream];
  const bool draft = kind_ == Kind::kDraft;
  const int ring = cache_.shape().Entries(spec);
  const int width = std::min(spec.window + (draft ? draft_block_ - 1 : 0), std::ranges::max(layout_.positions) + 1);
  const at::Tensor windows = at::empty({layout_.size(), width}, at::kInt).fill_(-1);
  int32_t* out = windows.mutable_data_ptr<int32_t>();
  std::vector<int32_t> new_rows, from_scratch, to_ring, rows;
  for (const Segment& segment : segments_) {
    const Extent extent = ExtentOf(segment);
    if (extent.first == extent.end) continue;
    const bool fits_in_ring = !draft && extent.end - extent.first <= cache_.shape().window_slack;
    const auto oldest_for = [&](int position) { return std::max(extent.start, position + 1 - spec.window); };
    const int oldest = oldest_for(extent.first);
    rows.clear();  // Of the positions from `oldest` on.
    for (int position = oldest; position < extent.end; ++position) {
      const int32_t in_ring = cache_.RingRow(stream, segment.window_slot, position);
      const bool in_scratch = position >= extent.first && !fits_in_ring;
      rows.push_back(in_scratch ? cache_.FirstScratchRow(stream) + std::ssize(new_rows) : in_ring);
      if (position >= extent.first) new_rows.push_back(rows.back());
      if (!in_scratch || position < extent.end - ring) continue;
      from_scratch.push_back(rows.back());
      to_ring.push_back(in_ring);
    }
    for (int position = extent.first; position < extent.end; ++position, out += width) {
      const int from = draft ? oldest : oldest_for(position), to = draft ? extent.end : position + 1;
      std::copy_n(rows.begin() + from - oldest, to - from, out);
    }
  }
  const at::Device device = cache_.device();
  return {LongTensor(new_rows, device), windows.to(device), LongTensor(from_scratch, device),
          LongTensor(to_ring, device)};
}

at::Tensor PagedBatch::PageTables() const {
  int64_t longest = 0;
  for (const Segment& segment : segments_) longest = std::max<int64_t>(longest, std::ssize(segment.pages));
  at::Tensor tables = at::zeros({std::ssize(segments_), longest}, at::kInt);
  int32_t* row = tables.data_ptr<int32_t>();
  for (const Segment& segment : segments_) {
    std::ranges::copy(segment.pages, row);
    row += longest;
  }
  return tables;
}

}  // namespace baton
