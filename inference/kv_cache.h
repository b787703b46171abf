// The device memory behind the scheduler's pages and slots.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inference/cache_shape.h"
#include "inference/scheduler.h"
#include "model/facts.h"

namespace baton {

// A table for each stream of a model: float32, or packed bytes where the stream has a format. The memory is never
// initialised, so a CPU commits it only as it is written.
//
// The table of a stream with a window has a ring for each slot, and then scratch rows for the entries of one forward
// pass that a ring could not take without losing some that the pass still reads.
class KvCache {
 public:
  // Throws if the device has no room.
  KvCache(const ModelFacts& facts, const EngineLimits& limits, at::Device device);

  // Makes the copies that a plan asks for.
  void Prepare(const BatchPlan& plan);

  // Rounds or packs `entries` [N, width] and writes them to `rows` [N] of a stream's table.
  void Store(int stream, const at::Tensor& rows, const at::Tensor& entries);

  // The content of `pages`, stream after stream: CacheShape::page_bytes for each. WritePages is the inverse.
  std::string ReadPages(std::span<const PageId> pages) const;
  void WritePages(std::span<const PageId> pages, std::string_view content);

  const CacheShape& shape() const { return shape_; }
  const std::vector<StreamSpec>& streams() const { return streams_; }
  const at::Tensor& table(int stream) const { return tables_[stream]; }
  at::Device device() const { return memory_.device(); }

  // In the table of a stream with a window.
  int32_t RingRow(int stream, PageId slot, int position) const {
    const int64_t ring = shape_.Entries(streams_[stream]);
    return slot * ring + position % ring;
  }
  int32_t FirstScratchRow(int stream) const { return slots_ * shape_.Entries(streams_[stream]); }
  int scratch_rows() const { return scratch_rows_; }

  int64_t allocated_bytes() const { return memory_.nbytes(); }

 private:
  // [pages or slots, what each holds]
  at::Tensor Units(int stream) const;
  void Copy(std::span<const PageCopy> copies, bool windows);

  std::vector<StreamSpec> streams_;
  CacheShape shape_;
  int pages_;
  int slots_;
  int scratch_rows_;
  at::Tensor memory_;
  std::vector<at::Tensor> tables_;
};

// A list of indices as an int64 tensor on `device`.
at::Tensor LongTensor(std::span<const int32_t> indices, at::Device device);

}  // namespace baton
