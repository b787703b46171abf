// One thread's view of its thread block, on a GPU or in the emulator, and what the threads of a block do together.
//
// Every thread must make the same calls with the same counts, and gets the same results. Each call begins and ends with
// a barrier, and kernels write memory only inside these calls, so they need no barriers of their own. Sums have a fixed
// order, so a block's result depends on no other block.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "model/kernels/cuda/calls.h"

namespace baton::cuda {

inline constexpr int kMaxThreads = 1024;
inline constexpr int kReductionGroups = 32;
inline constexpr int kAttentionTile = 128;

// A block's shared memory: 18 KiB.
struct Shared {
  double partials[kMaxThreads];
  double group_partials[kReductionGroups];
  float query[kMaxHeadSize];
  float weighted_values[kMaxHeadSize];
  float weights[kAttentionTile];
  int64_t rows[kAttentionTile];
};

struct Block {
  int64_t index;
  int thread;
  int threads;
  Shared& shared;
  void (*emulated_barrier)();

  // Calls body(i) for each i below `count`. No call may touch what another writes.
  template <typename Body>
  BATON_HOST_DEVICE void ForEach(int count, const Body& body) const {
    Barrier();
    for (int i = thread; i < count; i += threads) body(i);
    Barrier();
  }

  template <typename Term>
  BATON_HOST_DEVICE double Sum(int count, const Term& term) const {
    return Reduce(count, term, 0, [](double a, double b) { return a + b; });
  }

  // Ignores NaN.
  template <typename Term>
  BATON_HOST_DEVICE double Max(int count, const Term& term) const {
    return Reduce(count, term, -INFINITY, [](double a, double b) { return b > a ? b : a; });
  }

  // Calls visit(i, place) for each i that is chosen, where `place` counts the chosen ones before it.
  template <typename Chosen, typename Visit>
  BATON_HOST_DEVICE void Enumerate(int count, const Chosen& chosen, const Visit& visit) const {
    const int first = int64_t{count} * thread / threads, end = int64_t{count} * (thread + 1) / threads;
    int own = 0;
    for (int i = first; i < end; ++i) own += chosen(i) ? 1 : 0;
    ForEach(threads, [&](int) { shared.partials[thread] = own; });
    ForEach(threads, [&](int) {
      int place = 0;
      for (int other = 0; other < thread; ++other) place += static_cast<int>(shared.partials[other]);
      for (int i = first; i < end; ++i) {
        if (chosen(i)) visit(i, place++);
      }
    });
  }

 private:
  BATON_HOST_DEVICE void Barrier() const {
#ifdef __CUDA_ARCH__
    __syncthreads();
#else
    emulated_barrier();
#endif
  }

  template <typename Term, typename Combine>
  BATON_HOST_DEVICE double Reduce(int count, const Term& term, double start, const Combine& combine) const {
    ForEach(threads, [&](int) {
      double own = start;
      for (int i = thread; i < count; i += threads) own = combine(own, term(i));
      shared.partials[thread] = own;
    });
    ForEach(kReductionGroups, [&](int group) {
      double own = start;
      for (int i = group; i < threads; i += kReductionGroups) own = combine(own, shared.partials[i]);
      shared.group_partials[group] = own;
    });
    double all = start;
    for (const double partial : shared.group_partials) all = combine(all, partial);
    return all;
  }
};

// The largest number of `bits` bits that `holds`, or else 0. What holds for a number must hold for all smaller ones.
template <typename Holds>
BATON_HOST_DEVICE uint64_t LargestThat(int bits, const Holds& holds) {
  uint64_t found = 0;
  for (int bit = bits - 1; bit >= 0; --bit) {
    if (holds(found | uint64_t{1} << bit)) found |= uint64_t{1} << bit;
  }
  return found;
}

BATON_HOST_DEVICE inline int BitsFor(int count) {
  int bits = 0;
  while (count >> bits != 0) ++bits;
  return bits;
}

// Gives each of `count` scored items a different rank: higher for a higher score, and then for a lower index.
class Ranking {
 public:
  BATON_HOST_DEVICE explicit Ranking(int count) : count_(count), index_bits_(BitsFor(count)) {}

  // `score` is not NaN.
  BATON_HOST_DEVICE uint64_t Of(float score, int i) const {
    const uint32_t bits = score == 0 ? 0 : std::bit_cast<uint32_t>(score);
    const uint32_t ordered = score < 0 ? ~bits : bits | 0x80000000U;
    return uint64_t{ordered} << index_bits_ | (count_ - 1 - i);
  }

  // The rank from which on lie the fewest best items whose weights reach `mass`; all of them if they do not.
  template <typename Score, typename Weight>
  BATON_HOST_DEVICE uint64_t Cut(const Block& block, const Score& score, const Weight& weight, double mass) const {
    return LargestThat(32 + index_bits_, [&](uint64_t cut) {
      return block.Sum(count_, [&](int i) { return Of(score(i), i) >= cut ? weight(i) : 0; }) >= mass;
    });
  }

 private:
  int count_;
  int index_bits_;
};

}  // namespace baton::cuda
