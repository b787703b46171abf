// Continuous batching: decides what each forward pass computes. Free of tensors.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "inference/prefix_cache.h"
#include "inference/window_cache.h"
#include "model/facts.h"

namespace baton {

struct SchedulerOptions {
  int max_batch_tokens = 0;
  int max_sequences = 0;  // Later ones wait their turn.
  int pages = 0;
  int page_tokens = 0;
  int routing_width = 0;  // Expert ids for each position.
  // For a model with windows: at least 2 slots, and the arguments of WindowCache. Otherwise 0.
  int window_slots = 0;
  int window_slack = 0;
  ReplayReach reach;
};

// Consecutive tokens of a sequence, and where its state is. Spans last until the scheduler next changes.
struct Segment {
  uint64_t sequence = 0;
  std::span<const int32_t> tokens;  // The sequence from position 0 to the segment's last token.
  int first_position = 0;
  // The positions from the first up to this one are a replay: they have global entries, and only rebuild windows.
  int cached = 0;
  std::span<const PageId> pages;
  PageId window_slot = 0;
  int encoder_start = 0;  // As in WindowState.
  int decoder_start = 0;

  int end() const { return static_cast<int>(tokens.size()); }
};

// One forward pass. Its rows are the segments' tokens, in order. Those from a segment's decoder_start on have logits,
// and are numbered by themselves.
struct BatchPlan {
  // A sequence whose next token is to be drawn from the logits `row`. Equal sequences share a row.
  struct Draw {
    uint64_t sequence;
    int row;
    std::span<const int32_t> proposals;  // The rows that follow have these as their inputs.
  };

  // To be made first, reading every source before writing anything.
  std::vector<PageCopy> copies;
  std::vector<PageCopy> window_copies;
  std::vector<Segment> segments;
  std::vector<Draw> draws;
  int rows = 0;
  int decoder_rows = 0;
};

// Global entries that were computed earlier or elsewhere, in blocks of a whole number of pages.
class BlockSource {
 public:
  virtual ~BlockSource() = default;

  virtual int block_tokens() const = 0;

  // Looks for the last block of `tokens`, and returns its routing, [block_tokens, routing_width].
  virtual std::optional<std::vector<int32_t>> Fetch(uint64_t sequence, std::span<const int32_t> tokens) = 0;

  // Writes the block that was just found to `pages`.
  virtual void Place(std::span<const PageId> pages) = 0;
};

// Serves sequences oldest first. When pages or slots run out the youngest give theirs up, and go on later from whatever
// is still cached. Not thread-safe.
//
// An iteration is Restore if there is a source, Plan, the forward pass, Commit, and then for each draw Settle, and
// Append or Remove.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  // The most tokens that one sequence can have as input.
  int64_t capacity() const;

  // `tokens` holds from 1 to capacity() tokens, and `id` is not in use.
  void Add(uint64_t id, std::vector<int32_t> tokens);
  void Append(uint64_t id, int32_t token);
  void Remove(uint64_t id);

  // After Append, guesses at the tokens that follow: at most window_slack, and within the capacity. The next draw has
  // rows for as many of them as fit.
  void Propose(uint64_t id, std::span<const int32_t> proposals);

  // Keeps only the first `accepted` of a draw's proposals.
  void Settle(uint64_t id, int accepted);

  // Gives the sequences what `source` has of their pending tokens.
  void Restore(BlockSource& source);

  // Has at least one row unless there are no sequences.
  BatchPlan Plan();

  // `routing` is [rows, routing_width].
  void Commit(const BatchPlan& plan, std::span<const int32_t> routing);

  // All of a sequence's tokens, from the first that is not computed. It must have been in the last plan.
  Segment Pending(uint64_t id) const;

  // The experts chosen at a computed position of a sequence that was in the last plan.
  std::span<const int32_t> Routing(uint64_t id, int position) const;

  // Forgets all that was computed. Sequences stay, and are computed again from their first token.
  void DropCache();

  const SchedulerOptions& options() const { return options_; }
  int held_pages() const { return cache_.held_pages(); }
  int held_slots() const { return windows_.held_slots(); }

 private:
  struct Sequence {
    uint64_t id;
    std::vector<int32_t> tokens;
    int proposals = 0;  // The last tokens are guesses.
    PageTable table;
    std::optional<PageId> window;  // Its length is at most the table's.
    bool prefilled = false;        // Whether it has been drawn for since the window was opened.
    int restore_from = 0;          // The source lacks the block that ends here.

    std::span<const int32_t> pending() const { return std::span(tokens).subspan(table.length); }
  };
  using Queue = std::list<Sequence>;

  // Where a sequence's draw ends, for an equal sequence to share.
  struct DrawEnd {
    int row;
    PageId window;
  };

  bool windowed() const { return options_.window_slots > 0; }
  bool RestoreSequence(Sequence& sequence, BlockSource& source);
  void ReuseComputed(Sequence& sequence);
  bool PlanSequence(Sequence& sequence, BatchPlan& plan);
  bool ShareDraw(Sequence& sequence, int new_row, BatchPlan& plan);
  bool PlanRows(Sequence& sequence, BatchPlan& plan);
  bool PrepareWindow(Sequence& sequence, BatchPlan& plan);
  void AddDraw(Sequence& sequence, BatchPlan& plan);
  Segment Describe(const Sequence& sequence, int first_position, int end) const;
  void KeepWindow(const Sequence& sequence);
  void CloseWindow(Sequence& sequence);
  bool EvictYoungerThan(const Sequence& sequence);
  void Release(Sequence& sequence);
  static void Reset(Sequence& sequence);

  SchedulerOptions options_;
  PrefixCache cache_;
  WindowCache windows_;
  Queue queue_;  // Oldest first.
  absl::flat_hash_map<uint64_t, Queue::iterator> sequences_;
  absl::flat_hash_map<int, DrawEnd> draw_ends_;  // Of the plan being made, by the prefix cache's number for the row.
};

}  // namespace baton
