// The model's view of the KV cache, for one forward pass.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "inference/kv_cache.h"
#include "inference/scheduler.h"
#include "model/kernels/paged/paged_attention.h"
#include "model/token_batch.h"

namespace baton {

class ImageCache;

// The cache and the segments' spans must outlive it.
class PagedBatch final : public TokenBatch {
 public:
  enum class Kind {
    kWhole,    // A plan's rows.
    kDecoder,  // Those of them that go through the decoder.
    kDraft,    // For a Drafter. Each segment is one token, which stands for `draft_block` rows. Nothing is kept.
  };

  PagedBatch(KvCache& cache, std::span<const Segment> segments, Kind kind = Kind::kWhole, int draft_block = 0);

  // Needed if some token is in an image.
  void set_images(ImageCache* images) { images_ = images; }

  // After the forward pass, moves what the windows keep from the scratch rows into their rings.
  void KeepWindows();

  const BatchLayout& layout() const override { return layout_; }
  Tail Decoder() override;
  bool keeps_drafts() const override { return cache_.shape().drafts; }
  int32_t TokenBefore(int64_t row, int distance) const override;
  SpanInputs EmbedImages(const SpanEmbedder& embed) override;
  PagedRows Append(int stream, const at::Tensor& entries) override;
  SelectedRows AppendToWindow(int stream, const at::Tensor& entries) override;
  at::Tensor CausalAttention(int key_stream, int value_stream, const at::Tensor& queries, const at::Tensor& keys,
                             const at::Tensor& values) override;

 private:
  // A segment's positions in this batch, and the first that its windows hold.
  struct Extent {
    int first;
    int end;
    int start;
  };
  struct NewEntries {
    at::Tensor rows;  // Where in the table they go.
    at::Tensor kept;  // Which of the given entries they are. Undefined: all.
  };
  struct WindowPlaces {
    at::Tensor new_rows;  // [T]
    at::Tensor windows;   // As AppendToWindow returns them.
    at::Tensor from_scratch, to_ring;
  };

  Extent ExtentOf(const Segment& segment) const;
  void StoreGlobal(int stream, const at::Tensor& entries);
  NewEntries PlaceEntries(int tokens_per_entry) const;
  WindowPlaces PlaceWindows(int stream) const;
  at::Tensor PageTables() const;

  KvCache& cache_;
  std::span<const Segment> segments_;
  Kind kind_;
  int draft_block_;
  ImageCache* images_ = nullptr;
  BatchLayout layout_;
  std::vector<PagedSegment> attention_segments_;
  std::vector<int32_t> decoder_rows_;
  std::unique_ptr<PagedBatch> decoder_;
  // Made when first needed, and then used by every layer.
  at::Tensor page_tables_;
  std::map<int, NewEntries> new_entries_;      // By tokens per entry.
  std::map<int, WindowPlaces> window_places_;  // By window.
  std::vector<int> written_windows_;           // Streams.
};

}  // namespace baton
