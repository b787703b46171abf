#include "inference/prefix_cache.h"

#include <algorithm>
#include <optional>
#include <ranges>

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

int PrefixCache::CountPlanned(const PageTable& table, std::span<const int32_t> next) const {
  PrefixId prefix = table.prefix;
  int count = 0;
  for (const int32_t token : next) {
    const auto found = planned_.find(Edge(prefix, token));
    if (found == planned_.end()) break;
    prefix = found->second.id;
    ++count;
  }
  return count;
}

int PrefixCache::SharePlanned(PageTable& table, std::span<const int32_t> next) {
  int row = 0;
  for (const int32_t token : next) {
    const PlannedSlot& slot = planned_.at(Edge(table.prefix, token));
    Advance(table, slot.page, slot.id);
    row = slot.row;
  }
  return row;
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

void PrefixCache::Release(PageTable& table) {
  // Last page first, so that a sequence is forgotten from its end: a page is useless without those before it.
  for (const PageId page : std::views::reverse(table.pages)) allocator_.Release(page);
  table = {};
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
  Forget(*fresh);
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

void PrefixCache::Forget(PageId page) {
  for (const Edge& edge : pages_[page].slots) {
    const auto found = prefixes_.find(edge);
    auto& holders = found->second.pages;
    holders.erase(std::ranges::find(holders, page));
    if (holders.empty()) prefixes_.erase(found);
  }
  pages_[page] = {};
}

}  // namespace baton
