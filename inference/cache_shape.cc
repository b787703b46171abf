#include "inference/cache_shape.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/status.h"

namespace baton {
namespace {

constexpr int kLeastPageTokens = 16;
constexpr int kMostPageTokens = 1 << 16;
constexpr int kDefaultBatchTokens = 512;
constexpr int kDefaultSequences = 256;
constexpr int64_t kDefaultCacheBytes = int64_t{2} << 30;
constexpr int64_t kLargestInt = std::numeric_limits<int32_t>::max();

absl::Status CheckSpec(const ModelFacts& facts, const proto::EngineSpec& spec) {
  if (std::min<int64_t>({spec.max_batch_tokens(), spec.max_sequences(), spec.kv_cache_bytes(), spec.max_context(),
                         spec.host_cache_bytes(), spec.disk_cache_bytes(), spec.draft_tokens()}) < 0) {
    return BadInput("the engine's limits cannot be negative: ", spec.ShortDebugString());
  }
  if (spec.draft_tokens() <= facts.draft_block) return absl::OkStatus();
  if (facts.draft_block == 0) return BadInput("draft tokens need a model with draft stages, and this one has none");
  return BadInput("this model's draft stages propose at most ", facts.draft_block, " tokens, not ",
                  spec.draft_tokens());
}

// Each sequence can use one for itself and one for its prompt's snapshot. They get up to a quarter of the budget.
int CountSlots(const ModelFacts& facts, const CacheShape& shape, int64_t budget, int max_sequences) {
  if (shape.slot_bytes == 0) return 0;
  int64_t slots = std::min(budget / 4 / shape.slot_bytes, int64_t{2} * max_sequences);
  for (const StreamSpec& stream : facts.streams) slots = std::min(slots, kLargestInt / 2 / (shape.Entries(stream) + 1));
  return std::max<int64_t>(slots, 2);
}

}  // namespace

int64_t EntryBytes(const StreamSpec& stream) {
  return stream.format != nullptr ? stream.format->Bytes(stream.width) : stream.width * int64_t{sizeof(float)};
}

absl::StatusOr<CacheShape> CacheShape::For(const ModelFacts& facts, int draft_tokens) {
  int64_t unit = 1;
  for (const StreamSpec& stream : facts.streams) {
    unit = std::lcm(unit, stream.tokens_per_entry);
    if (unit > kMostPageTokens) {
      return BadInput("the model's KV compression ratios need a common multiple of at most ", kMostPageTokens);
    }
  }
  CacheShape shape = {.page_tokens = static_cast<int>((kLeastPageTokens + unit - 1) / unit * unit),
                      .window_slack = std::max(draft_tokens, 1),
                      .drafts = draft_tokens > 0};
  for (const StreamSpec& stream : facts.streams) {
    (stream.window > 0 ? shape.slot_bytes : shape.page_bytes) += shape.Entries(stream) * EntryBytes(stream);
  }
  return shape;
}

int64_t CacheShape::Entries(const StreamSpec& stream) const {
  if (stream.draft && !drafts) return 0;
  return stream.window > 0 ? stream.window - 1 + window_slack : page_tokens / stream.tokens_per_entry;
}

absl::StatusOr<EngineLimits> EngineLimits::For(const ModelFacts& facts, const proto::EngineSpec& spec) {
  RETURN_IF_ERROR(CheckSpec(facts, spec));
  ASSIGN_OR_RETURN(const CacheShape shape, CacheShape::For(facts, spec.draft_tokens()));
  const int max_context = std::min(facts.max_positions, spec.max_context() > 0 ? spec.max_context() : kLargestInt);
  const int max_sequences = spec.max_sequences() > 0 ? spec.max_sequences() : kDefaultSequences;
  const int64_t budget = spec.kv_cache_bytes() > 0 ? spec.kv_cache_bytes() : kDefaultCacheBytes;
  const int slots = CountSlots(facts, shape, budget, max_sequences);

  const int64_t left = budget - slots * shape.slot_bytes, for_one = max_context / shape.page_tokens + 2;
  int64_t pages = shape.page_bytes > 0 ? left / shape.page_bytes : for_one * max_sequences;
  if (spec.kv_cache_bytes() == 0) {
    pages = std::clamp<int64_t>(pages, 2, for_one * max_sequences);
  } else if (pages < 2 || left < 0) {
    return BadInput(
        "a KV cache of ", budget, " bytes is too small: this model needs at least ",
        std::max(2 * (shape.page_bytes + shape.slot_bytes), slots * shape.slot_bytes + 2 * shape.page_bytes));
  }
  // Failing the longest sequences would be worse than exceeding the budget.
  if (spec.max_context() > 0) pages = std::max(pages, for_one);
  return EngineLimits{
      .shape = shape,
      .scheduler = {.max_batch_tokens = spec.max_batch_tokens() > 0 ? spec.max_batch_tokens() : kDefaultBatchTokens,
                    .max_sequences = max_sequences,
                    .pages = static_cast<int>(std::min(pages, kLargestInt / shape.page_tokens)),
                    .page_tokens = shape.page_tokens,
                    .routing_width = facts.moe_layers * facts.experts_per_token,
                    .window_slots = slots,
                    .window_slack = shape.window_slack,
                    .reach = spec.bounded_replay() ? facts.bounded_replay : facts.exact_replay},
      .max_context = max_context,
      .draft_tokens = spec.draft_tokens()};
}

}  // namespace baton
