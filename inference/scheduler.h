// Continuous batching: decides what each forward pass computes. Free of tensors.
#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "inference/prefix_cache.h"

namespace baton {

struct SchedulerOptions {
  int max_batch_tokens = 0;
  int max_sequences = 0;  // Later ones wait their turn.
  int pages = 0;
  int page_tokens = 0;
  int routing_width = 0;  // Expert ids for each position.
};

// One forward pass. Its rows are the segments' new tokens, in order. Spans last until the scheduler next changes.
struct BatchPlan {
  struct Segment {
    std::span<const int32_t> tokens;  // The sequence from position 0 to the last new token.
    int first_position;               // Earlier positions are in the cache.
    std::span<const PageId> pages;
  };
  // A sequence whose next token is to be drawn from the logits of `row`. Equal sequences share a row.
  struct Draw {
    uint64_t sequence;
    int row;
  };

  std::vector<PageCopy> copies;  // To be made first, reading every source before writing any page.
  std::vector<Segment> segments;
  std::vector<Draw> draws;
};

// Serves sequences oldest first. When pages run out the youngest give theirs up, and are computed again later.
// Not thread-safe.
//
// An iteration is Plan, the forward pass, Commit, and then Append or Remove for each draw.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  // The most tokens that one sequence can have as input.
  int64_t capacity() const;

  // `tokens` holds from 1 to capacity() tokens, and `id` is not in use.
  void Add(uint64_t id, std::vector<int32_t> tokens);
  void Append(uint64_t id, int32_t token);
  void Remove(uint64_t id);

  // Has at least one row unless there are no sequences.
  BatchPlan Plan();

  // `routing` is [rows, routing_width].
  void Commit(std::span<const int32_t> routing) { cache_.Commit(routing); }

  // The experts chosen at a position of a sequence that was drawn for in the last plan.
  std::span<const int32_t> Routing(uint64_t id, int position) const;

  // Forgets all that was computed. Sequences stay, and are computed again from their first token.
  void DropCache();

  int held_pages() const { return cache_.held_pages(); }

 private:
  struct Sequence {
    uint64_t id;
    std::vector<int32_t> tokens;
    PageTable table;

    std::span<const int32_t> pending() const { return std::span(tokens).subspan(table.length); }
  };
  using Queue = std::list<Sequence>;

  bool PlanSequence(Sequence& sequence, BatchPlan& plan);
  bool PlanRows(Sequence& sequence, BatchPlan& plan);
  bool EvictYoungerThan(const Sequence& sequence);

  SchedulerOptions options_;
  PrefixCache cache_;
  Queue queue_;  // Oldest first.
  absl::flat_hash_map<uint64_t, Queue::iterator> sequences_;
};

}  // namespace baton
