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

  // A page with one reference: the lowest that was never used or, once there is none, the one idle for longest. Empty
  // if every page is held.
  std::optional<PageId> Allocate();

  void Hold(PageId page);
  void Release(PageId page);

  int held_pages() const { return static_cast<int>(pages_.size() - idle_.size()); }

 private:
  struct Page {
    int references = 0;
    std::list<PageId>::iterator place_in_idle;  // Valid while there are no references.
  };

  int capacity_;
  std::vector<Page> pages_;  // Those that were ever used.
  std::list<PageId> idle_;   // Least recently released first.
};

}  // namespace baton
