// Which sliding windows the cache holds, and where a sequence must start so that it has its own. Free of tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "inference/page_allocator.h"
#include "inference/prefix_cache.h"
#include "model/facts.h"

namespace baton {

// How a slot's windows came about.
struct WindowState {
  int length = 0;   // The next position to compute.
  int written = 0;  // The largest length so far. Each window is a ring, which ends here.
  // The first positions that the encoder and the decoder ran over. Their windows hold nothing earlier.
  int encoder_start = 0;
  int decoder_start = 0;
};

// A slot holds all of a model's windows at one position of one sequence, so their memory does not grow with its length.
// Equal sequences share a slot until one of them writes. A slot that has been kept as a snapshot can be found by its
// tokens, until its memory is needed. Not thread-safe.
class WindowCache {
 public:
  // A slot can go back by up to `slack` positions, at least 1.
  WindowCache(int slots, int slack, const ReplayReach& reach) : allocator_(slots), slack_(slack), reach_(reach) {}

  // A slot, writable, from which a sequence whose first `cached` positions have global entries gets to the logits at
  // `last` with the least work: a copy of a snapshot, or else empty windows as far back as the reach demands.
  // `prefix_at(n)` names its first n <= cached tokens. Empty, changing nothing, if all slots are held.
  std::optional<PageId> Open(int cached, int last, absl::FunctionRef<PrefixId(int)> prefix_at,
                             std::vector<PageCopy>& copies);

  // Replaces `slot` by a copy if others hold it or may want it. False, changing nothing, if all slots are held.
  bool MakeWritable(PageId& slot, std::vector<PageCopy>& copies);

  // For a writable slot.
  void MoveTo(PageId slot, int length);

  // Makes a slot whose content is computed a snapshot. It serves both sequences that go on from it and those that need
  // the logits of its last token.
  void Keep(PageId slot, absl::FunctionRef<PrefixId(int)> prefix_at);

  void Hold(PageId slot) { allocator_.Hold(slot); }
  void Release(PageId slot);

  const WindowState& state(PageId slot) const { return slots_[slot].state; }
  int held_slots() const { return allocator_.held_pages(); }

 private:
  struct Slot {
    WindowState state;
    std::vector<PrefixId> names;  // Empty unless it is a snapshot.
  };

  std::optional<PageId> Allocate(const WindowState& state);
  void Forget(PageId slot);

  PageAllocator allocator_;
  int slack_;
  ReplayReach reach_;
  std::vector<Slot> slots_;
  absl::flat_hash_map<PrefixId, PageId> snapshots_;
};

}  // namespace baton
