#include "inference/scheduler.h"

#include <ranges>
#include <utility>

#include "absl/log/check.h"

namespace baton {

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options), cache_(options.pages, options.page_tokens, options.routing_width) {
  CHECK(options.max_batch_tokens > 0 && options.max_sequences > 0 && options.pages > 1 && options.page_tokens > 0);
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
  cache_.Release(sequence->table);
  queue_.erase(sequence);
  sequences_.erase(id);
}

BatchPlan Scheduler::Plan() {
  BatchPlan plan;
  for (Sequence& sequence : queue_ | std::views::take(options_.max_sequences)) {
    if (!PlanSequence(sequence, plan)) break;
  }
  return plan;
}

std::span<const int32_t> Scheduler::Routing(uint64_t id, int position) const {
  return cache_.Routing(sequences_.at(id)->table, position);
}

void Scheduler::DropCache() {
  for (Sequence& sequence : queue_) sequence.table = {};
  cache_ = PrefixCache(options_.pages, options_.page_tokens, options_.routing_width);
}

// False if pages have run out.
bool Scheduler::PlanSequence(Sequence& sequence, BatchPlan& plan) {
  // The cache holds no logits, so the last token needs a row even if it was computed before.
  cache_.ReuseComputed(sequence.table, sequence.pending().first(sequence.pending().size() - 1));

  const std::span<const int32_t> pending = sequence.pending();
  const int planned = cache_.CountPlanned(sequence.table, pending);
  if (planned == std::ssize(pending)) {
    plan.draws.push_back({.sequence = sequence.id, .row = cache_.SharePlanned(sequence.table, pending)});
    return true;
  }
  // Waiting an iteration pays if another sequence is about to complete a page for this one. Waiting for less would
  // hold up every prompt that merely starts with the same token.
  if (sequence.table.length % options_.page_tokens + planned >= options_.page_tokens) return true;
  return PlanRows(sequence, plan);
}

bool Scheduler::PlanRows(Sequence& sequence, BatchPlan& plan) {
  const int first_position = sequence.table.length;
  bool has_pages = true;
  while (has_pages && !sequence.pending().empty() && cache_.planned_rows() < options_.max_batch_tokens) {
    has_pages = cache_.Plan(sequence.table, sequence.pending().front(), plan.copies) || EvictYoungerThan(sequence);
  }
  if (sequence.table.length > first_position) {
    plan.segments.push_back({.tokens = std::span(sequence.tokens).first(sequence.table.length),
                             .first_position = first_position,
                             .pages = sequence.table.pages});
  }
  if (sequence.pending().empty()) plan.draws.push_back({.sequence = sequence.id, .row = cache_.planned_rows() - 1});
  return has_pages;
}

bool Scheduler::EvictYoungerThan(const Sequence& sequence) {
  for (auto victim = queue_.rbegin(); victim->id != sequence.id; ++victim) {
    if (victim->table.pages.empty()) continue;
    cache_.Release(victim->table);
    return true;
  }
  return false;
}

}  // namespace baton
