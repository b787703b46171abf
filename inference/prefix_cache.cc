#include "inference/prefix_cache.h"

#include <algorithm>
#include <optional>

#include "absl/log/check.h"

namespace baton {

void PrefixCache::ReuseComputed(PageTable& table, std::span<const int32_t> next) {
  for (const int32_t token : next) {
    const auto found = prefixes_.find(Edge(table.prefix, token));
    if (found == prefixes_.end()) return;
    const Prefix& prefix = found->second;
    const int slot = table.length % page_tokens_;
    const auto page = std::ranges::find_if(prefix.pages, [&](PageId id) { return slot < pages_[id].computed; });
    if (page == prefix.pages.end()) return;
    Advance(table, *page, prefix.id);
  }
}

PrefixCache::Planned PrefixCache::FindPlanned(const PageTable& table, std::span<const int32_t> next) const {
  PrefixId prefix = table.prefix;
  Planned planned;
  for (const int32_t token : next) {
    const auto found = planned_.find(Edge(prefix, token));
    if (found == planned_.end()) break;
    prefix = found->second.id;
    planned = {.tokens = planned.tokens + 1, .last_row = found->second.row};
  }
  return planned;
}

void PrefixCache::SharePlanned(PageTable& table, std::span<const int32_t> next) {
  for (const int32_t token : next) {
    const PlannedSlot& slot = planned_.at(Edge(table.prefix, token));
    Advance(table, slot.page, slot.id);
  }
}

bool PrefixCache::Plan(PageTable& table, int32_t token, std::vector<PageCopy>& copies) {
  if (!MakeRoom(table, copies)) return false;
  const PageId page = table.pages.back();
  const Edge edge(table.prefix, token);
  table.prefix = AddSlot(page, edge);
  ++table.length;
  planned_[edge] = {.id = table.prefix, .page = page, .row = planned_rows()};
  rows_.push_back(page);
  return true;
}

void PrefixCache::Commit(std::span<const int32_t> routing) {
  CHECK_EQ(routing.size(), rows_.size() * routing_width_);
  for (const PageId id : rows_) {
    Page& page = pages_[id];
    page.routing.insert(page.routing.end(), routing.begin(), routing.begin() + routing_width_);
    ++page.computed;
    routing = routing.subspan(routing_width_);
  }
  rows_.clear();
  planned_.clear();
}

void PrefixCache::AddComputed(PageTable& table, std::span<const int32_t> tokens, std::span<const int32_t> routing) {
  std::vector<PageCopy> none;
  for (const int32_t token : tokens) CHECK(Plan(table, token, none));
  Commit(routing);
}

void PrefixCache::Shorten(PageTable& table, int length) {
  table.prefix = PrefixAt(table, length);
  table.length = length;
  // Last page first, so that a sequence is forgotten from its end: a page is useless without those before it.
  for (; std::ssize(table.pages) > (length + page_tokens_ - 1) / page_tokens_; table.pages.pop_back()) {
    allocator_.Release(table.pages.back(), /*worth_keeping=*/!pages_[table.pages.back()].slots.empty());
  }
}

void PrefixCache::Retract(PageTable& table, int count) {
  for (; count > 0; --count) {
    const PageId page = table.pages.back();
    const int slot = (table.length - 1) % page_tokens_;
    table.prefix = pages_[page].slots[slot].first;
    --table.length;
    if (allocator_.references(page) == 1 && std::ssize(pages_[page].slots) == slot + 1) RemoveLastSlot(page);
    Shorten(table, table.length);
  }
}

PrefixId PrefixCache::PrefixAt(const PageTable& table, int length) const {
  if (length == table.length) return table.prefix;
  return pages_[table.pages[length / page_tokens_]].slots[length % page_tokens_].first;
}

std::span<const int32_t> PrefixCache::Routing(const PageTable& table, int position) const {
  const Page& page = pages_[table.pages[position / page_tokens_]];
  const int slot = position % page_tokens_;
  CHECK_LT(slot, page.computed);
  return std::span(page.routing).subspan(slot * routing_width_, routing_width_);
}

// Moves `table` one position on, to a slot that `page` already has.
void PrefixCache::Advance(PageTable& table, PageId page, PrefixId prefix) {
  allocator_.Hold(page);
  if (table.length % page_tokens_ == 0) {
    table.pages.push_back(page);
  } else {
    allocator_.Release(std::exchange(table.pages.back(), page));
  }
  table.prefix = prefix;
  ++table.length;
}

// Makes the table's next position the first unused slot of its last page.
bool PrefixCache::MakeRoom(PageTable& table, std::vector<PageCopy>& copies) {
  const int slot = table.length % page_tokens_;
  if (slot > 0 && std::ssize(pages_[table.pages.back()].slots) == slot) return true;

  const std::optional<PageId> fresh = allocator_.Allocate();
  if (!fresh) return false;
  if (*fresh == std::ssize(pages_)) pages_.emplace_back();
  while (!pages_[*fresh].slots.empty()) RemoveLastSlot(*fresh);
  if (slot == 0) {
    table.pages.push_back(*fresh);
    return true;
  }

  const PageId shared = std::exchange(table.pages.back(), *fresh);
  const Page& source = pages_[shared];
  for (int i = 0; i < slot; ++i) AddSlot(*fresh, source.slots[i]);
  pages_[*fresh].computed = slot;
  pages_[*fresh].routing.assign(source.routing.begin(), source.routing.begin() + slot * routing_width_);
  // A page that is itself waiting for its copy has nothing in it yet.
  const auto earlier = std::ranges::find(copies, shared, &PageCopy::to);
  copies.push_back({.from = earlier == copies.end() ? shared : earlier->from, .to = *fresh});
  allocator_.Release(shared);
  return true;
}

PrefixId PrefixCache::AddSlot(PageId page, Edge edge) {
  Prefix& prefix = prefixes_[edge];
  if (prefix.pages.empty()) prefix.id = ++last_id_;
  prefix.pages.push_back(page);
  pages_[page].slots.push_back(edge);
  return prefix.id;
}

void PrefixCache::RemoveLastSlot(PageId id) {
  Page& page = pages_[id];
  const auto found = prefixes_.find(page.slots.back());
  auto& holders = found->second.pages;
  holders.erase(std::ranges::find(holders, id));
  if (holders.empty()) prefixes_.erase(found);
  page.slots.pop_back();
  page.computed = static_cast<int>(page.slots.size());
  page.routing.resize(page.slots.size() * routing_width_);
}

}  // namespace baton
