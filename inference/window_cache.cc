#include "inference/window_cache.h"

#include <algorithm>

namespace baton {

std::optional<PageId> WindowCache::Open(int cached, int last, absl::FunctionRef<PrefixId(int)> prefix_at,
                                        std::vector<PageCopy>& copies) {
  const int decoder_start = std::max<int64_t>(last - reach_.decoder, 0);
  const int encoder_start =
      std::max<int64_t>(std::min(cached - reach_.before_new_entries, decoder_start - reach_.before_decoder), 0);
  for (int length = cached; length > encoder_start; --length) {
    const auto found = snapshots_.find(prefix_at(length));
    if (found == snapshots_.end()) continue;
    // It must have at least the history that a fresh start would give.
    PageId slot = found->second;
    WindowState state = slots_[slot].state;
    if (decoder_start >= length) state.decoder_start = decoder_start;
    if (state.written - length > slack_ || state.encoder_start > encoder_start || state.decoder_start > decoder_start) {
      continue;
    }
    Hold(slot);
    if (!MakeWritable(slot, copies)) {
      Release(slot);
      return std::nullopt;
    }
    state.length = length;
    slots_[slot].state = state;
    return slot;
  }
  return Allocate({.length = encoder_start,
                   .written = encoder_start,
                   .encoder_start = encoder_start,
                   .decoder_start = decoder_start});
}

bool WindowCache::MakeWritable(PageId& slot, std::vector<PageCopy>& copies) {
  const bool alone = allocator_.references(slot) == 1;
  if (alone && slots_[slot].names.empty()) return true;
  const std::optional<PageId> copy = Allocate(WindowState(slots_[slot].state));
  if (!copy) {
    if (alone) Forget(slot);
    return alone;
  }
  copies.push_back({.from = slot, .to = *copy});
  Release(slot);
  slot = *copy;
  return true;
}

void WindowCache::MoveTo(PageId slot, int length) {
  WindowState& state = slots_[slot].state;
  state.length = length;
  state.written = std::max(state.written, length);
}

void WindowCache::Keep(PageId slot, absl::FunctionRef<PrefixId(int)> prefix_at) {
  Forget(slot);
  const WindowState& state = slots_[slot].state;
  for (const int length : {state.length - 1, state.length}) {
    if (length <= state.encoder_start) continue;
    snapshots_[slots_[slot].names.emplace_back(prefix_at(length))] = slot;
  }
}

void WindowCache::Release(PageId slot) { allocator_.Release(slot, /*worth_keeping=*/!slots_[slot].names.empty()); }

std::optional<PageId> WindowCache::Allocate(const WindowState& state) {
  const std::optional<PageId> slot = allocator_.Allocate();
  if (!slot) return slot;
  if (*slot == std::ssize(slots_)) slots_.emplace_back();
  Forget(*slot);
  slots_[*slot].state = state;
  return slot;
}

void WindowCache::Forget(PageId slot) {
  for (const PrefixId name : slots_[slot].names) {
    if (const auto found = snapshots_.find(name); found != snapshots_.end() && found->second == slot) {
      snapshots_.erase(found);
    }
  }
  slots_[slot].names.clear();
}

}  // namespace baton
