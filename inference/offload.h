// Copies global entries to the tiers behind the device as they are computed, and brings them back. A worker can be
// killed at any instant, so it cannot wait until they are needed there.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "inference/block_tiers.h"
#include "inference/cache_shape.h"
#include "inference/scheduler.h"
#include "proto/worker.pb.h"

namespace baton {

class KvCache;

// A block's key is a hash of the weights, of all else that shapes its entries, and of every token up to its end.
// Not thread-safe.
class Offload final : private BlockSource {
 public:
  // `device` names the kind that computes the entries, since each has its own precision.
  Offload(const ModelFacts& facts, std::string_view device, const EngineLimits& limits, const proto::EngineSpec& spec);

  static bool IsWanted(const proto::EngineSpec& spec) {
    return spec.host_cache_bytes() > 0 || (spec.disk_cache_bytes() > 0 && !spec.disk_cache_folder().empty());
  }

  // Must come before the other calls. Blocks that this object wrote under other weights are dropped.
  void UseWeights(uint64_t checksum);

  void Restore(Scheduler& scheduler, KvCache& cache);

  // Offloads the whole blocks that a sequence of the last plan has newly computed. It must have no proposals.
  void Save(uint64_t sequence, const Scheduler& scheduler, const KvCache& cache);

  // For a sequence that has ended. Its blocks stay.
  void Forget(uint64_t sequence);

  int64_t restored_tokens() const { return restored_tokens_; }

 private:
  struct Chain {
    std::vector<BlockKey> keys;
    int saved = 0;  // Blocks.
  };

  int block_tokens() const override { return block_pages_ * shape_.page_tokens; }
  std::optional<std::vector<int32_t>> Fetch(uint64_t sequence, std::span<const int32_t> tokens) override;
  void Place(std::span<const PageId> pages) override;

  // Of the last block of `tokens`.
  const BlockKey& KeyOf(Chain& chain, std::span<const int32_t> tokens) const;

  CacheShape shape_;
  int block_pages_;
  int routing_width_;
  int experts_;
  std::string setting_;  // All but the weights and the tokens.
  std::optional<uint64_t> checksum_;
  BlockKey root_;
  BlockTiers tiers_;
  absl::flat_hash_map<uint64_t, Chain> chains_;
  KvCache* restoring_to_ = nullptr;
  std::string fetched_;
  int64_t restored_tokens_ = 0;
};

}  // namespace baton
