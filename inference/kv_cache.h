// The device memory behind the scheduler's pages, and the model's view of it.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "inference/scheduler.h"
#include "model/facts.h"
#include "model/kernels/paged/paged_attention.h"
#include "model/token_batch.h"

namespace baton {

// A page holds every stream's entries for a run of positions, windows included, so that a sequence can go on from any
// position of any cached page.
struct PageShape {
  // BadInput if the streams' entries fit evenly only in a huge page.
  static absl::StatusOr<PageShape> For(std::span<const StreamSpec> streams);

  int tokens = 0;  // No entry lies across two pages.
  int64_t bytes = 0;
};

// A table for each stream of a model. The memory is never initialised, so a CPU commits it only as pages are written.
class KvCache {
 public:
  // Throws if the device has no room.
  KvCache(std::span<const StreamSpec> streams, int pages, int page_tokens, at::Device device);

  // Reads every source before it writes any page.
  void CopyPages(std::span<const PageCopy> copies);

  int page_tokens() const { return page_tokens_; }
  int tokens_per_entry(int stream) const { return streams_[stream].tokens_per_entry; }

  // [pages * entries per page, width]
  at::Tensor& table(int stream) { return tables_[stream]; }

 private:
  std::vector<StreamSpec> streams_;
  int pages_;
  int page_tokens_;
  std::vector<at::Tensor> tables_;
};

// The rows of one plan, for one forward pass. The cache and the plan must outlive it.
class PagedBatch final : public TokenBatch {
 public:
  PagedBatch(KvCache& cache, const BatchPlan& plan);

  const BatchLayout& layout() const override { return layout_; }
  int32_t TokenBefore(int64_t row, int distance) const override;
  StreamView Append(int stream, const at::Tensor& entries) override;
  at::Tensor CausalAttention(int key_stream, int value_stream, const at::Tensor& queries, const at::Tensor& keys,
                             const at::Tensor& values) override;

 private:
  void Store(int stream, const at::Tensor& entries);
  at::Tensor NewEntryRows(int tokens_per_entry) const;
  at::Tensor PageTables() const;

  KvCache& cache_;
  const BatchPlan& plan_;
  BatchLayout layout_;
  std::vector<PagedSegment> segments_;
  // Made when first needed, and then used by every layer.
  at::Tensor page_tables_;
  std::map<int, at::Tensor> new_entry_rows_;  // By tokens per entry.
};

// A list of indices as a tensor on `device`.
at::Tensor IndexTensor(std::span<const int64_t> indices, at::Device device);

}  // namespace baton
