// Which tokens each page of the cache holds, and how sequences find and share them. Free of tensors.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "inference/page_allocator.h"

namespace baton {

// Names a list of tokens exactly, with no hashing to collide. 0 is the empty list. Never reused.
using PrefixId = uint64_t;

// One sequence's hold on the cache: position p is slot p % page_tokens of pages[p / page_tokens].
struct PageTable {
  std::vector<PageId> pages;
  int length = 0;  // Positions that are computed, or planned for the next forward pass.
  PrefixId prefix = 0;
};

struct PageCopy {
  PageId from;
  PageId to;
};

// Pages are append-only, and each holder reads no further than its own length. So any prefix can be shared, even one
// that ends inside a page: the first holder to go on appends in place, and one that goes another way takes a copy.
//
// A slot is first planned, as a row of the next forward pass, and is computed once Commit is called. Not thread-safe.
class PrefixCache {
 public:
  // `routing_width` is the number of expert ids kept for each position.
  PrefixCache(int pages, int page_tokens, int routing_width)
      : allocator_(pages), page_tokens_(page_tokens), routing_width_(routing_width) {}

  // In the next three, `next` is what follows the table's present length.

  // Extends `table` over as much of `next` as is already computed.
  void ReuseComputed(PageTable& table, std::span<const int32_t> next);

  // How many tokens at the start of `next` another sequence has planned, and the row of the last.
  struct Planned {
    int tokens = 0;
    int last_row = 0;
  };
  Planned FindPlanned(const PageTable& table, std::span<const int32_t> next) const;

  // Extends `table` over `next`, all of which is planned.
  void SharePlanned(PageTable& table, std::span<const int32_t> next);

  // Extends `table` by `token`, planned as the next row. Adds to `copies` if a page must be copied before the forward
  // pass. False, changing nothing, if that needs a page and all are held.
  bool Plan(PageTable& table, int32_t token, std::vector<PageCopy>& copies);

  // Marks all planned slots computed. `routing` is [rows, routing_width].
  void Commit(std::span<const int32_t> routing);

  // Extends `table`, which ends with a whole page, by whole pages whose content the caller supplies. Nothing may be
  // planned, and enough pages must be free. `routing` is [tokens, routing_width].
  void AddComputed(PageTable& table, std::span<const int32_t> tokens, std::span<const int32_t> routing);

  // Cuts `table` to `length` positions. The rest stays cached until its pages are needed for something else.
  void Shorten(PageTable& table, int length);

  // Takes back the table's last `count` positions, which are computed, and frees their slots where nobody else may
  // be using them.
  void Retract(PageTable& table, int count);

  // The name of the table's first `length` tokens.
  PrefixId PrefixAt(const PageTable& table, int length) const;

  // The experts chosen at a computed position.
  std::span<const int32_t> Routing(const PageTable& table, int position) const;

  int planned_rows() const { return static_cast<int>(rows_.size()); }
  int held_pages() const { return allocator_.held_pages(); }
  int free_pages() const { return allocator_.free_pages(); }

 private:
  using Edge = std::pair<PrefixId, int32_t>;  // A prefix and the token after it.

  struct Prefix {
    PrefixId id = 0;
    absl::InlinedVector<PageId, 2> pages;  // Each holds the last token, and those before it on its page.
  };
  struct Page {
    std::vector<Edge> slots;
    int computed = 0;
    std::vector<int32_t> routing;  // [computed, routing_width]
  };
  struct PlannedSlot {
    PrefixId id;
    PageId page;
    int row;
  };

  void Advance(PageTable& table, PageId page, PrefixId prefix);
  bool MakeRoom(PageTable& table, std::vector<PageCopy>& copies);
  PrefixId AddSlot(PageId page, Edge edge);
  void RemoveLastSlot(PageId id);

  PageAllocator allocator_;
  int page_tokens_;
  int routing_width_;
  std::vector<Page> pages_;
  absl::flat_hash_map<Edge, Prefix> prefixes_;
  PrefixId last_id_ = 0;
  absl::flat_hash_map<Edge, PlannedSlot> planned_;
  std::vector<PageId> rows_;  // The page that each planned row is written to.
};

}  // namespace baton
