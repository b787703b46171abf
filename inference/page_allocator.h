// Decides which page of the cache is used next. Knows nothing of what pages hold.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <vector>

namespace baton {

using PageId = int32_t;

// Reference-counted page numbers. A page that nobody holds is idle: its content stays valid, and it may be held again
// until Allocate hands it to someone else. Not thread-safe.
class PageAllocator {
 public:
  explicit PageAllocator(int capacity) : capacity_(capacity) {}

  // A page with one reference: one that was not worth keeping, or else the lowest that was never used, or else the one
  // idle for longest. Empty if every page is held.
  std::optional<PageId> Allocate();

  void Hold(PageId page);

  // A page that is not worth keeping may not be held again once its last reference is gone.
  void Release(PageId page, bool worth_keeping = true);

  int references(PageId page) const { return pages_[page].references; }
  int held_pages() const { return static_cast<int>(pages_.size() - idle_.size() - worthless_.size()); }
  int free_pages() const { return capacity_ - held_pages(); }

 private:
  struct Page {
    int references = 0;
    std::list<PageId>::iterator place_in_idle;  // Valid while there are no references.
  };

  int capacity_;
  std::vector<Page> pages_;  // Those that were ever used.
  std::list<PageId> idle_;   // Least recently released first.
  std::vector<PageId> worthless_;
};

}  // namespace baton
