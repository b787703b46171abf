#pragma once

#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "base/random.h"

namespace baton {

// An endless sequence of shuffles of 0..size-1. An item depends on the seed and its position alone, so a position is
// all that must be saved to resume.
class EpochOrder {
 public:
  EpochOrder(int64_t size, uint64_t seed) : seed_(seed), items_(size) {}

  int64_t At(int64_t position) {
    const int64_t size = std::ssize(items_);
    if (position / size != epoch_) Shuffle(position / size);
    return items_[position % size];
  }

 private:
  void Shuffle(int64_t epoch) {
    epoch_ = epoch;
    std::iota(items_.begin(), items_.end(), 0);
    const uint64_t seed = RandomBits(seed_, epoch);
    for (size_t i = items_.size(); i > 1; --i) std::swap(items_[i - 1], items_[RandomBits(seed, i) % i]);
  }

  uint64_t seed_;
  int64_t epoch_ = -1;
  std::vector<int64_t> items_;
};

}  // namespace baton
