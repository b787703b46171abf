#include "tools/layerd/chunk_fetcher.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"

namespace baton::image {
namespace {

constexpr size_t kChunksInMemory = 256;
constexpr size_t kPackHeadersInMemory = 16384;
// The kernel repeats a failed read at once, and that should not take as long again.
constexpr absl::Duration kFailureLifetime = absl::Milliseconds(200);

}  // namespace

absl::StatusOr<std::shared_ptr<const std::string>> ChunkFetcher::Get(const ChunkTable& table, int64_t chunk) {
  const std::string digest = table.ChunkDigest(chunk);
  std::promise<Result> promise;
  std::shared_future<Result> shared;
  {
    const absl::MutexLock lock(mutex_);
    const absl::Time now = MonotonicNow();
    Recent& recent = recent_[digest];
    if (recent.result.valid() && now < recent.expires) {
      shared = recent.result;
    } else {
      recent = {promise.get_future()};
    }
    recent.used = now;
    if (recent_.size() > kChunksInMemory)
      recent_.erase(std::ranges::min_element(recent_, {}, [](const auto& item) { return item.second.used; }));
  }
  if (shared.valid()) return shared.get();
  absl::StatusOr<std::string> bytes = Load(table, chunk);
  const Result result = bytes.ok() ? Result(std::make_shared<const std::string>(*std::move(bytes))) : bytes.status();
  promise.set_value(result);
  if (!result.ok()) {
    const absl::MutexLock lock(mutex_);
    if (const auto own = recent_.find(digest); own != recent_.end())
      own->second.expires = MonotonicNow() + kFailureLifetime;
  }
  return result;
}

absl::StatusOr<std::string> ChunkFetcher::Load(const ChunkTable& table, int64_t chunk) {
  absl::StatusOr<std::string> bytes = table.DecodeChunk(chunk, cache_.FindChunk(table.ChunkDigest(chunk)));
  if (bytes.ok()) return bytes;
  const absl::Time deadline = MonotonicNow() + patience_;
  int damaged = 0;
  // A missing pack is retried too: that is how a shared file system looks while it is unmounted.
  for (absl::Duration pause = absl::Milliseconds(50);; pause = std::min(2 * pause, absl::Seconds(1))) {
    bytes = Fetch(table, chunk);
    if (bytes.ok()) return bytes;
    // The pack may have been written anew, with other sizes, since its header was read.
    if (absl::IsDataLoss(bytes.status()) ? ++damaged == 2 : MonotonicNow() + pause > deadline) return bytes;
    absl::SleepFor(pause);
  }
}

absl::StatusOr<std::string> ChunkFetcher::Fetch(const ChunkTable& table, int64_t chunk) {
  const int64_t pack = chunk / kChunksPerPack;
  const std::string key = table.PackKey(pack);
  std::vector<int64_t> bounds;
  {
    const absl::MutexLock lock(mutex_);
    if (const auto known = pack_bounds_.find(key); known != pack_bounds_.end()) bounds = known->second;
  }
  if (bounds.empty()) {
    ASSIGN_OR_RETURN(const std::string header, objects_.Get(key, 0, table.PackHeaderBytes(pack)));
    ASSIGN_OR_RETURN(bounds, table.ParsePackHeader(pack, header));
  }
  const int64_t index = chunk % kChunksPerPack;
  ASSIGN_OR_RETURN(const std::string frame, objects_.Get(key, bounds[index], bounds[index + 1] - bounds[index]));
  absl::StatusOr<std::string> bytes = table.DecodeChunk(chunk, frame);
  if (bytes.ok()) cache_.SaveChunk(table.ChunkDigest(chunk), frame);
  const absl::MutexLock lock(mutex_);
  if (pack_bounds_.size() >= kPackHeadersInMemory) pack_bounds_.clear();
  pack_bounds_[key] = bytes.ok() ? std::move(bounds) : std::vector<int64_t>();
  return bytes;
}

}  // namespace baton::image
