#include "model/kernels/cuda/tensor_kernels.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "model/kernels/cuda/emulator.h"
#include "model/kernels/cuda/launch.h"
#include "model/kernels/paged/paged_attention.h"
#include "model/kernels/twins.h"

namespace baton::cuda {
namespace {

// The indexer takes as many tokens at a time as have this many scores.
constexpr int64_t kScoresAtOnce = int64_t{1} << 26;

int64_t PartsOf(int64_t count, int64_t part) { return (count + part - 1) / part; }

// The addresses of a launch's inputs on the device. It keeps them alive until the launch is queued; after that
// LibTorch's allocator gives their memory only to later work on the same stream.
class Operands {
 public:
  explicit Operands(at::Device device) : device_(device) {}

  // A copy from pageable memory has read its source by the time it returns, even if it does not wait for the stream.
  template <typename T>
  const T* Of(const at::Tensor& tensor) {
    return kept_.emplace_back(tensor.to(device_, tensor.scalar_type(), /*non_blocking=*/true).contiguous())
        .template const_data_ptr<T>();
  }

  template <typename T>
  const T* Upload(std::span<const T> values) {
    const at::Tensor host = at::empty({static_cast<int64_t>(values.size_bytes())}, at::kByte);
    std::ranges::copy(std::as_bytes(values), static_cast<std::byte*>(host.mutable_data_ptr()));
    return reinterpret_cast<const T*>(Of<uint8_t>(host));
  }

  Table TableOf(const at::Tensor& rows, const BlockFormat* format, int width) {
    if (format == nullptr) return {.data = Of<float>(rows), .width = width};
    return {.data = Of<uint8_t>(rows), .width = width, .packed = true, .format = *format};
  }

 private:
  at::Device device_;
  std::vector<at::Tensor> kept_;
};

at::Tensor LaunchPackRows(const Launcher& launch, const at::Tensor& values, const BlockFormat& format) {
  const int64_t rows = values.size(0);
  const int width = values.size(1);
  at::Tensor packed = at::empty({rows, format.Bytes(width)}, values.options().dtype(at::kByte));
  Operands operands(values.device());
  launch(PackCall{operands.Of<float>(values), rows, width, format, packed.mutable_data_ptr<uint8_t>()},
         PartsOf(rows * PartsOf(width, format.block), PackCall::kThreads));
  return packed;
}

at::Tensor LaunchPagedAttention(const Launcher& launch, const at::Tensor& queries, const PagedKv& kv,
                                std::span<const PagedSegment> segments) {
  const int heads = queries.size(1), head_size = queries.size(2), width = kv.keys.size(1);
  if (head_size > kMaxHeadSize) return PlainPagedAttention(queries, kv, segments);
  int64_t longest = 0;
  for (const PagedSegment& segment : segments) longest = std::max<int64_t>(longest, std::ssize(segment.pages));
  std::vector<int32_t> pages(segments.size() * longest);
  std::vector<TokenView> tokens;
  for (int32_t s = 0; s < std::ssize(segments); ++s) {
    std::ranges::copy(segments[s].pages, pages.begin() + s * longest);
    for (int i = 1; i <= segments[s].tokens; ++i) tokens.push_back({s, segments[s].first_position + i});
  }
  at::Tensor output = at::empty(queries.sizes(), queries.options());
  Operands operands(queries.device());
  launch(PagedAttentionCall{.queries = operands.Of<float>(queries),
                            .tokens = operands.Upload<TokenView>(tokens),
                            .heads = heads,
                            .head_size = head_size,
                            .keys = operands.TableOf(kv.keys, nullptr, width),
                            .values = operands.TableOf(kv.values, nullptr, width),
                            .pages = {operands.Upload<int32_t>(pages), longest, kv.page_tokens},
                            .output = output.mutable_data_ptr<float>()},
         queries.size(0) * heads);
  return output;
}

at::Tensor LaunchSparseAttention(const Launcher& launch, const at::Tensor& queries, const at::Tensor& sinks,
                                 const std::vector<SelectedRows>& sources) {
  const int heads = queries.size(1), head_size = queries.size(2);
  if (head_size > kMaxHeadSize || sources.size() > kMaxSources) return twin::SparseAttention(queries, sinks, sources);
  at::Tensor output = at::empty(queries.sizes(), queries.options());
  Operands operands(queries.device());
  SparseAttentionCall call = {.queries = operands.Of<float>(queries),
                              .sinks = operands.Of<float>(sinks),
                              .heads = heads,
                              .head_size = head_size,
                              .output = output.mutable_data_ptr<float>()};
  for (const SelectedRows& source : sources) {
    call.sources[call.source_count++] = {.table = operands.TableOf(source.table, source.format, head_size),
                                         .rows = operands.Of<int32_t>(source.rows),
                                         .count = static_cast<int>(source.rows.size(1))};
  }
  launch(call, queries.size(0) * heads);
  return output;
}

at::Tensor LaunchBestEntries(const Launcher& launch, const IndexQueries& queries, const PagedRows& keys,
                             const IndexRule& rule, at::Tensor& pool) {
  const int64_t count = std::ssize(queries.visible);
  const int heads = queries.vectors.size(1), width = queries.vectors.size(2);
  const bool uses_pool = rule.pool == IndexRule::Pool::kUses, builds_pool = rule.pool == IndexRule::Pool::kBuilds;
  const at::TensorOptions integers = queries.vectors.options().dtype(at::kInt);
  at::Tensor best = at::full({count, rule.top_k}, -1, integers);
  if (builds_pool) pool = at::full({count, rule.pool_blocks}, -1, integers);

  std::vector<TokenView> views;
  int capacity = 1;
  for (int64_t t = 0; t < count; ++t) {
    const int visible = queries.visible[t];
    views.push_back({queries.sequences[t], visible});
    capacity = std::max(capacity, uses_pool && rule.Limits(visible) ? rule.pool_blocks * rule.block_size : visible);
  }
  const int64_t at_once = std::min(count, std::max<int64_t>(kScoresAtOnce / capacity, 1));
  const at::Tensor scores = at::empty({at_once, capacity}, queries.vectors.options());
  const at::Tensor blocks = (uses_pool || builds_pool) && pool.defined() ? pool.contiguous() : at::Tensor();
  Operands operands(queries.vectors.device());
  const TokenView* tokens = operands.Upload<TokenView>(views);
  const float *vectors = operands.Of<float>(queries.vectors), *head_weights = operands.Of<float>(queries.head_weights);
  const Table table = operands.TableOf(keys.table, keys.format, width);
  const PageTables pages = {operands.Of<int32_t>(keys.pages), keys.pages.size(1), keys.entries_per_page};
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t size = std::min(at_once, count - first);
    const Candidates candidates = {
        .tokens = tokens + first,
        .pool = blocks.defined() ? blocks.mutable_data_ptr<int32_t>() + first * rule.pool_blocks : nullptr,
        .pool_blocks = rule.pool_blocks,
        .block_size = rule.block_size,
        .uses_pool = uses_pool,
        .builds_pool = builds_pool,
        .scores = scores.mutable_data_ptr<float>(),
        .capacity = capacity};
    launch(ScoreCall{vectors + first * heads * width, head_weights + first * heads, heads, table, pages, candidates},
           size * PartsOf(capacity, ScoreCall::kThreads));
    launch(SelectCall{candidates, rule.top_k, best.mutable_data_ptr<int32_t>() + first * rule.top_k}, size);
  }
  return best;
}

std::vector<DrawnToken> LaunchDrawTokens(const Launcher& launch, const at::Tensor& logits,
                                         std::span<const TokenDraw> draws) {
  const at::Tensor bytes = at::empty({std::ssize(draws), sizeof(DrawnToken)}, logits.options().dtype(at::kByte));
  Operands operands(logits.device());
  launch(DrawCall{operands.Of<float>(logits), static_cast<int>(logits.size(1)), operands.Upload(draws),
                  static_cast<DrawnToken*>(bytes.mutable_data_ptr())},
         std::ssize(draws));
  const at::Tensor host = bytes.cpu();
  const auto* drawn = static_cast<const DrawnToken*>(host.const_data_ptr());
  return {drawn, drawn + draws.size()};
}

}  // namespace

Launcher GpuLauncher(at::Device device) {
  // From LibTorch's stable C interface. Only its CUDA build has the function.
  const auto current_stream =
      reinterpret_cast<int32_t (*)(int32_t, void**)>(::dlsym(RTLD_DEFAULT, "aoti_torch_get_current_cuda_stream"));
  return [current_stream, index = static_cast<uint8_t>(device.index())](const Call& call, int64_t blocks) {
    void* stream = nullptr;
    if (current_stream == nullptr || current_stream(index, &stream) != 0) {
      throw std::runtime_error("LibTorch has no CUDA stream");
    }
    if (const char* error = Launch(call, blocks, index, stream)) throw std::runtime_error(error);
  };
}

Launcher EmulatedLauncher(int most_threads) {
  return [most_threads](const Call& call, int64_t blocks) { Emulate(call, blocks, most_threads); };
}

DeviceKernels MakeKernels(at::Device device, const Launcher& launch) {
  const Launcher unless_empty = [launch](const Call& call, int64_t blocks) {
    if (blocks > 0) launch(call, blocks);
  };
  return {.device = device,
          .pack_rows = std::bind_front(LaunchPackRows, unless_empty),
          .paged_attention = std::bind_front(LaunchPagedAttention, unless_empty),
          .sparse_attention = std::bind_front(LaunchSparseAttention, unless_empty),
          .best_entries = std::bind_front(LaunchBestEntries, unless_empty),
          .draw_tokens = std::bind_front(LaunchDrawTokens, unless_empty)};
}

}  // namespace baton::cuda
