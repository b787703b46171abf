#include "inference/scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/log/check.h"

namespace baton {

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options),
      cache_(options.pages, options.page_tokens, options.routing_width),
      windows_(options.window_slots, options.window_slack, options.reach) {
  CHECK(options.max_batch_tokens > 0 && options.max_sequences > 0 && options.pages > 1 && options.page_tokens > 0);
  CHECK(!windowed() || (options.window_slots > 1 && options.window_slack > 0));
}

// One page is spare, because copying a page holds two.
int64_t Scheduler::capacity() const { return int64_t{options_.pages - 1} * options_.page_tokens; }

void Scheduler::Add(uint64_t id, std::vector<int32_t> tokens) {
  CHECK(!tokens.empty() && std::ssize(tokens) <= capacity());
  CHECK(sequences_.emplace(id, queue_.insert(queue_.end(), {.id = id, .tokens = std::move(tokens)})).second);
}

void Scheduler::Append(uint64_t id, int32_t token) {
  std::vector<int32_t>& tokens = sequences_.at(id)->tokens;
  CHECK_LT(std::ssize(tokens), capacity());
  tokens.push_back(token);
}

void Scheduler::Remove(uint64_t id) {
  const Queue::iterator sequence = sequences_.at(id);
  Release(*sequence);
  queue_.erase(sequence);
  sequences_.erase(id);
}

void Scheduler::Propose(uint64_t id, std::span<const int32_t> proposals) {
  CHECK_LE(std::ssize(proposals), options_.window_slack);
  for (const int32_t token : proposals) Append(id, token);
  sequences_.at(id)->proposals = static_cast<int>(proposals.size());
}

void Scheduler::Settle(uint64_t id, int accepted) {
  Sequence& sequence = *sequences_.at(id);
  const int rejected = std::exchange(sequence.proposals, 0) - accepted;
  if (rejected == 0) return;
  sequence.tokens.resize(sequence.tokens.size() - rejected);
  cache_.Retract(sequence.table, rejected);
  windows_.MoveTo(*sequence.window, sequence.table.length);
}

void Scheduler::Restore(BlockSource& source) {
  for (Sequence& sequence : queue_ | std::views::take(options_.max_sequences)) {
    if (!RestoreSequence(sequence, source)) break;
  }
}

BatchPlan Scheduler::Plan() {
  BatchPlan plan;
  draw_ends_.clear();
  for (Sequence& sequence : queue_ | std::views::take(options_.max_sequences)) {
    if (!PlanSequence(sequence, plan)) break;
  }
  return plan;
}

void Scheduler::Commit(const BatchPlan& plan, std::span<const int32_t> routing) {
  const size_t width = options_.routing_width;
  CHECK_EQ(routing.size(), plan.rows * width);
  std::vector<int32_t> of_new_rows;
  for (const Segment& segment : plan.segments) {
    const std::span<const int32_t> own = routing.first((segment.end() - segment.first_position) * width);
    of_new_rows.insert(of_new_rows.end(), own.end() - std::max(segment.end() - segment.cached, 0) * width, own.end());
    routing = routing.subspan(own.size());
  }
  cache_.Commit(of_new_rows);
  // The end of a prompt is where its other samples start.
  for (const BatchPlan::Draw& draw : plan.draws) {
    Sequence& sequence = *sequences_.at(draw.sequence);
    if (!std::exchange(sequence.prefilled, true) && sequence.proposals == 0) KeepWindow(sequence);
  }
}

Segment Scheduler::Pending(uint64_t id) const {
  const Sequence& sequence = *sequences_.at(id);
  return Describe(sequence, sequence.table.length, static_cast<int>(sequence.tokens.size()));
}

std::span<const int32_t> Scheduler::Routing(uint64_t id, int position) const {
  return cache_.Routing(sequences_.at(id)->table, position);
}

void Scheduler::DropCache() {
  for (Sequence& sequence : queue_) Reset(sequence);
  cache_ = PrefixCache(options_.pages, options_.page_tokens, options_.routing_width);
  windows_ = WindowCache(options_.window_slots, options_.window_slack, options_.reach);
}

// False if pages have run out.
bool Scheduler::RestoreSequence(Sequence& sequence, BlockSource& source) {
  const int block = source.block_tokens(), pages = block / options_.page_tokens;
  const int length = static_cast<int>(sequence.tokens.size()) - sequence.proposals;
  ReuseComputed(sequence);
  while (sequence.table.length >= sequence.restore_from && sequence.table.length < length - 1) {
    const int first = sequence.table.length / block * block, end = first + block;
    if (end > length) break;
    // Computing the block would need these pages too.
    while (cache_.free_pages() < pages) {
      if (!EvictYoungerThan(sequence)) return false;
    }
    const std::span<const int32_t> tokens = std::span(sequence.tokens).first(end);
    const std::optional<std::vector<int32_t>> routing = source.Fetch(sequence.id, tokens);
    if (!routing) {
      sequence.restore_from = end;
      break;
    }
    CloseWindow(sequence);
    cache_.Shorten(sequence.table, first);
    cache_.AddComputed(sequence.table, tokens.last(block), *routing);
    source.Place(std::span(sequence.table.pages).last(pages));
    cache_.Shorten(sequence.table, std::min(end, length - 1));
  }
  return true;
}

void Scheduler::ReuseComputed(Sequence& sequence) {
  // The cache holds no logits, so the last token needs a row even if it was computed before.
  const std::span<const int32_t> pending = sequence.pending();
  const int before = sequence.table.length;
  cache_.ReuseComputed(sequence.table, pending.first(pending.size() - sequence.proposals - 1));
  // There may now be a later place to start from.
  if (sequence.table.length > before) CloseWindow(sequence);
}

// False if pages or slots have run out.
bool Scheduler::PlanSequence(Sequence& sequence, BatchPlan& plan) {
  ReuseComputed(sequence);
  if (sequence.proposals > 0) return PlanRows(sequence, plan);
  const int pending = static_cast<int>(sequence.pending().size());
  const PrefixCache::Planned planned = cache_.FindPlanned(sequence.table, sequence.pending());
  if (planned.tokens == pending && ShareDraw(sequence, planned.last_row, plan)) return true;
  // Waiting an iteration pays if another sequence is about to complete a page for this one. Waiting for less would
  // hold up every prompt that merely starts with the same token.
  const int in_page = sequence.table.length % options_.page_tokens;
  if (in_page + std::min(planned.tokens, pending - 1) >= options_.page_tokens) return true;
  return PlanRows(sequence, plan);
}

bool Scheduler::ShareDraw(Sequence& sequence, int new_row, BatchPlan& plan) {
  int row = new_row;  // Without windows nothing is replayed or skipped, so all ways of numbering rows agree.
  if (windowed()) {
    const auto found = draw_ends_.find(new_row);
    if (found == draw_ends_.end()) return false;
    row = found->second.row;
    windows_.Hold(found->second.window);
    if (sequence.window) windows_.Release(*sequence.window);
    sequence.window = found->second.window;
  }
  cache_.SharePlanned(sequence.table, sequence.pending());
  plan.draws.push_back({.sequence = sequence.id, .row = row});
  return true;
}

bool Scheduler::PlanRows(Sequence& sequence, BatchPlan& plan) {
  const int budget = options_.max_batch_tokens - plan.rows;
  if (budget == 0) return true;
  while (windowed() && !PrepareWindow(sequence, plan)) {
    if (!EvictYoungerThan(sequence)) return false;
  }
  const int cached = sequence.table.length;
  const int first = windowed() ? windows_.state(*sequence.window).length : cached;
  bool has_pages = true;
  while (has_pages && !sequence.pending().empty() && sequence.table.length - first < budget) {
    has_pages = cache_.Plan(sequence.table, sequence.pending().front(), plan.copies) || EvictYoungerThan(sequence);
  }
  const int end = first + std::min(sequence.table.length - first, budget);
  if (end == first) return has_pages;

  const int left = static_cast<int>(sequence.pending().size());
  const bool draws = left <= sequence.proposals;
  if (draws) {
    sequence.tokens.resize(end);
    sequence.proposals -= left;
  }
  if (windowed()) windows_.MoveTo(*sequence.window, end);
  Segment& segment = plan.segments.emplace_back(Describe(sequence, first, end));
  segment.cached = cached;
  plan.rows += end - first;
  plan.decoder_rows += end - std::clamp(segment.decoder_start, first, end);
  if (draws) AddDraw(sequence, plan);
  return has_pages;
}

bool Scheduler::PrepareWindow(Sequence& sequence, BatchPlan& plan) {
  if (sequence.window) return windows_.MakeWritable(*sequence.window, plan.window_copies);
  sequence.prefilled = false;
  sequence.window = windows_.Open(
      sequence.table.length, static_cast<int>(sequence.tokens.size()) - sequence.proposals - 1,
      [&](int length) { return cache_.PrefixAt(sequence.table, length); }, plan.window_copies);
  return sequence.window.has_value();
}

// For the sequence whose rows were planned last.
void Scheduler::AddDraw(Sequence& sequence, BatchPlan& plan) {
  const int row = plan.decoder_rows - 1 - sequence.proposals;
  plan.draws.push_back(
      {.sequence = sequence.id, .row = row, .proposals = std::span(sequence.tokens).last(sequence.proposals)});
  if (windowed() && sequence.proposals == 0) draw_ends_[cache_.planned_rows() - 1] = {row, *sequence.window};
}

Segment Scheduler::Describe(const Sequence& sequence, int first_position, int end) const {
  const WindowState state = sequence.window ? windows_.state(*sequence.window) : WindowState();
  return {.sequence = sequence.id,
          .tokens = std::span(sequence.tokens).first(end),
          .first_position = first_position,
          .cached = sequence.table.length,
          .pages = sequence.table.pages,
          .window_slot = sequence.window.value_or(0),
          .encoder_start = state.encoder_start,
          .decoder_start = state.decoder_start};
}

void Scheduler::KeepWindow(const Sequence& sequence) {
  if (sequence.window)
    windows_.Keep(*sequence.window, [&](int length) { return cache_.PrefixAt(sequence.table, length); });
}

void Scheduler::CloseWindow(Sequence& sequence) {
  KeepWindow(sequence);
  if (sequence.window) windows_.Release(*std::exchange(sequence.window, std::nullopt));
}

bool Scheduler::EvictYoungerThan(const Sequence& sequence) {
  for (auto victim = queue_.rbegin(); victim->id != sequence.id; ++victim) {
    if (victim->table.pages.empty() && !victim->window) continue;
    Release(*victim);
    return true;
  }
  return false;
}

void Scheduler::Release(Sequence& sequence) {
  CloseWindow(sequence);
  cache_.Shorten(sequence.table, 0);
  Reset(sequence);
}

void Scheduler::Reset(Sequence& sequence) {
  sequence.tokens.resize(sequence.tokens.size() - sequence.proposals);
  sequence = {.id = sequence.id, .tokens = std::move(sequence.tokens)};
}

}  // namespace baton
