#include "inference/offload.h"

#include <xxhash.h>

#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "inference/kv_cache.h"
#include "proto/kv_block.pb.h"

namespace baton {
namespace {

// It is part of every key, so blocks of another version are never found.
constexpr uint32_t kBlockFormatVersion = 1;
constexpr int kLeastBlockTokens = 256;

BlockKey HashToKey(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

}  // namespace

Offload::Offload(const ModelFacts& facts, std::string_view device, const EngineLimits& limits,
                 const proto::EngineSpec& spec)
    : shape_(limits.shape),
      block_pages_((kLeastBlockTokens + shape_.page_tokens - 1) / shape_.page_tokens),
      routing_width_(limits.scheduler.routing_width),
      experts_(facts.experts),
      // The size of a page tells rounded entries from exact ones.
      setting_(absl::StrCat(kBlockFormatVersion, " ", device, " ", spec.bounded_replay(), " ", shape_.page_bytes, " ",
                            facts.configuration)),
      tiers_(spec.host_cache_bytes(), spec.disk_cache_bytes(), spec.disk_cache_folder()) {}

void Offload::UseWeights(uint64_t checksum) {
  if (std::exchange(checksum_, checksum) == checksum) return;
  root_ = HashToKey(absl::StrCat(checksum, " ", setting_));
  chains_.clear();
  tiers_.DropOwn();
}

void Offload::Restore(Scheduler& scheduler, KvCache& cache) {
  restoring_to_ = &cache;
  scheduler.Restore(*this);
  restoring_to_ = nullptr;
}

void Offload::Save(uint64_t sequence, const Scheduler& scheduler, const KvCache& cache) {
  const Segment state = scheduler.Pending(sequence);
  if (state.cached < block_tokens()) return;
  Chain& chain = chains_[sequence];
  for (; chain.saved < state.cached / block_tokens(); ++chain.saved) {
    const int first = chain.saved * block_tokens(), end = first + block_tokens();
    const BlockKey& key = KeyOf(chain, state.tokens.first(end));
    if (tiers_.Touch(key)) continue;
    proto::KvBlock block;
    block.set_format_version(kBlockFormatVersion);
    block.set_key(key);
    for (int position = first; position < end; ++position) {
      for (const int32_t expert : scheduler.Routing(sequence, position)) block.add_routing(expert + 1);
    }
    block.set_entries(cache.ReadPages(state.pages.subspan(chain.saved * block_pages_, block_pages_)));
    tiers_.Put(key, block.SerializeAsString());
  }
}

void Offload::Forget(uint64_t sequence) {
  const auto chain = chains_.extract(sequence);
  if (chain.empty()) return;
  // Last block first, so that a sequence is dropped from its end: a block saves little without those before it.
  for (const BlockKey& key : std::views::reverse(chain.mapped().keys)) tiers_.Touch(key);
}

std::optional<std::vector<int32_t>> Offload::Fetch(uint64_t sequence, std::span<const int32_t> tokens) {
  Chain& chain = chains_[sequence];
  const BlockKey& key = KeyOf(chain, tokens);
  const std::optional<std::string> content = tiers_.Get(key);
  proto::KvBlock block;
  if (!content || !block.ParseFromString(*content) || block.format_version() != kBlockFormatVersion ||
      block.key() != key || block.routing_size() != int64_t{block_tokens()} * routing_width_ ||
      std::ssize(block.entries()) != block_pages_ * shape_.page_bytes ||
      std::ranges::any_of(block.routing(), [&](uint32_t expert) { return std::cmp_greater(expert, experts_); })) {
    if (content) tiers_.Drop(key);
    chain.saved = std::min<int>(chain.saved, std::ssize(tokens) / block_tokens() - 1);
    return std::nullopt;
  }
  fetched_ = std::move(*block.mutable_entries());
  std::vector<int32_t> routing(block.routing().begin(), block.routing().end());
  for (int32_t& expert : routing) --expert;
  return routing;
}

void Offload::Place(std::span<const PageId> pages) {
  restoring_to_->WritePages(pages, std::exchange(fetched_, {}));
  restored_tokens_ += block_tokens();
}

const BlockKey& Offload::KeyOf(Chain& chain, std::span<const int32_t> tokens) const {
  const size_t size = block_tokens(), blocks = tokens.size() / size;
  while (chain.keys.size() < blocks) {
    const std::span<const int32_t> own = tokens.subspan(chain.keys.size() * size, size);
    const std::string_view bytes(reinterpret_cast<const char*>(own.data()), own.size_bytes());
    chain.keys.push_back(HashToKey(absl::StrCat(chain.keys.empty() ? root_ : chain.keys.back(), bytes)));
  }
  return chain.keys[blocks - 1];
}

}  // namespace baton
