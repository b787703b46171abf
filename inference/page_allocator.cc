#include "inference/page_allocator.h"

#include <utility>

#include "absl/log/check.h"

namespace baton {

std::optional<PageId> PageAllocator::Allocate() {
  if (!worthless_.empty()) {
    const PageId page = worthless_.back();
    worthless_.pop_back();
    pages_[page].references = 1;
    return page;
  }
  if (std::cmp_less(pages_.size(), capacity_)) {
    pages_.push_back({.references = 1});
    return static_cast<PageId>(pages_.size() - 1);
  }
  if (idle_.empty()) return std::nullopt;
  const PageId page = idle_.front();
  Hold(page);
  return page;
}

void PageAllocator::Hold(PageId page) {
  if (pages_[page].references++ == 0) idle_.erase(pages_[page].place_in_idle);
}

void PageAllocator::Release(PageId page, bool worth_keeping) {
  CHECK_GT(pages_[page].references, 0);
  if (--pages_[page].references > 0) return;
  if (!worth_keeping) return worthless_.push_back(page);
  pages_[page].place_in_idle = idle_.insert(idle_.end(), page);
}

}  // namespace baton
