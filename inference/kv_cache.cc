#include "inference/kv_cache.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstring>

#include "absl/log/check.h"
#include "model/kernels/packed_rows.h"
#include "model/kernels/parallel_for.h"

namespace baton {
namespace {

// Few, since a write to the cache is often the first to its page of memory.
constexpr int64_t kBytesWorthAThread = 16 << 10;

int64_t Aligned(int64_t bytes) { return (bytes + 63) / 64 * 64; }

}  // namespace

at::Tensor LongTensor(std::span<const int32_t> indices, at::Device device) {
  const at::Tensor tensor = at::empty({std::ssize(indices)}, at::kLong);
  std::ranges::copy(indices, tensor.data_ptr<int64_t>());
  return tensor.to(device);
}

KvCache::KvCache(const ModelFacts& facts, const EngineLimits& limits, at::Device device)
    : streams_(facts.streams),
      shape_(limits.shape),
      pages_(limits.scheduler.pages),
      slots_(limits.scheduler.window_slots),
      scratch_rows_(std::max(limits.scheduler.max_batch_tokens, facts.draft_block)) {
  const auto bytes_of = [&](const StreamSpec& stream) {
    const int64_t entries = shape_.Entries(stream);
    return (stream.window == 0 ? pages_ * entries
            : entries > 0      ? slots_ * entries + scratch_rows_
                               : 0) *
           EntryBytes(stream);
  };
  int64_t total = 0;
  for (const StreamSpec& stream : streams_) total += Aligned(bytes_of(stream));
  // One large block is mapped by itself, and so goes back to the system when it is freed.
  memory_ = at::empty({total}, at::TensorOptions(device).dtype(at::kByte));
  int64_t used = 0;
  for (const StreamSpec& stream : streams_) {
    const at::Tensor bytes = memory_.narrow(0, used, bytes_of(stream)).view({-1, EntryBytes(stream)});
    tables_.push_back(stream.format != nullptr ? bytes : bytes.view(at::kFloat));
    used += Aligned(bytes_of(stream));
  }
}

void KvCache::Prepare(const BatchPlan& plan) {
  Copy(plan.copies, /*windows=*/false);
  Copy(plan.window_copies, /*windows=*/true);
}

void KvCache::Store(int stream, const at::Tensor& rows, const at::Tensor& entries) {
  const BlockFormat* format = streams_[stream].format;
  const at::Tensor &table = tables_[stream], stored = format != nullptr ? PackRows(entries, *format) : entries;
  if (!table.is_cpu() || !stored.is_contiguous() || stored.scalar_type() != table.scalar_type()) {
    table.index_copy_(0, rows, stored);
    return;
  }
  // ATen copies element by element, which takes several times as long.
  const int64_t bytes = EntryBytes(streams_[stream]);
  CHECK_EQ(static_cast<int64_t>(stored.nbytes()), rows.numel() * bytes);
  const auto* from = static_cast<const char*>(stored.const_data_ptr());
  auto* to = static_cast<char*>(table.mutable_data_ptr());
  const int64_t* places = rows.const_data_ptr<int64_t>();
  ParallelFor(rows.numel(), kBytesWorthAThread / bytes + 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      CHECK(places[i] >= 0 && places[i] < table.size(0));
      std::memcpy(to + places[i] * bytes, from + i * bytes, bytes);
    }
  });
}

std::string KvCache::ReadPages(std::span<const PageId> pages) const {
  const at::Tensor index = LongTensor(pages, device());
  std::string content;
  content.reserve(pages.size() * shape_.page_bytes);
  for (int stream = 0; stream < std::ssize(streams_); ++stream) {
    if (streams_[stream].window > 0) continue;
    const at::Tensor host = Units(stream).index_select(0, index).cpu();
    content.append(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
  }
  return content;
}

void KvCache::WritePages(std::span<const PageId> pages, std::string_view content) {
  CHECK_EQ(std::ssize(content), std::ssize(pages) * shape_.page_bytes);
  const at::Tensor index = LongTensor(pages, device());
  for (int stream = 0; stream < std::ssize(streams_); ++stream) {
    if (streams_[stream].window > 0) continue;
    const at::Tensor units = Units(stream), host = at::empty({std::ssize(pages), units.size(1)}, units.scalar_type());
    std::memcpy(host.mutable_data_ptr(), content.data(), host.nbytes());
    units.index_copy_(0, index, host.to(device()));
    content.remove_prefix(host.nbytes());
  }
}

at::Tensor KvCache::Units(int stream) const {
  const int64_t count = streams_[stream].window > 0 ? slots_ : pages_, entries = shape_.Entries(streams_[stream]);
  return tables_[stream].narrow(0, 0, count * entries).view({count, entries * tables_[stream].size(1)});
}

void KvCache::Copy(std::span<const PageCopy> copies, bool windows) {
  if (copies.empty()) return;
  std::vector<int32_t> from, to;
  for (const PageCopy& copy : copies) {
    from.push_back(copy.from);
    to.push_back(copy.to);
  }
  const at::Tensor sources = LongTensor(from, device()), destinations = LongTensor(to, device());
  for (int stream = 0; stream < std::ssize(streams_); ++stream) {
    if ((streams_[stream].window > 0) != windows) continue;
    const at::Tensor units = Units(stream);
    units.index_copy_(0, destinations, units.index_select(0, sources));
  }
}

}  // namespace baton
