// How the processes of one worker, its ranks, exchange tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

namespace baton {

// Every rank makes the same calls in the same order, from one thread at a time. Tensors are contiguous, on device(),
// and outside autograd. Like LibTorch's operations, a call that fails throws; the ranks are then of no more use.
class Collectives {
 public:
  using Counts = std::span<const int64_t>;  // One for each rank. Any may be 0.

  virtual ~Collectives() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual at::Device device() const = 0;

  // Makes `values` a copy of those of the rank `from`.
  virtual void Broadcast(const at::Tensor& values, int from) = 0;

  // Makes `values` their sum over the ranks on the rank `to`, and meaningless on the others.
  // Off the CPU, this call and the next take only float32.
  virtual void Reduce(const at::Tensor& values, int to) = 0;

  // Makes `values` their sum over the ranks, with the same bits on each.
  virtual void AllReduce(const at::Tensor& values) = 0;

  // Sends the first sent[0] of `rows` to rank 0, and so on. Returns what came, in the order of the senders.
  virtual at::Tensor AllToAll(const at::Tensor& rows, Counts sent, Counts received) = 0;
};

// One rank's connections to the others. They wait without limit, so a rank may idle in them.
struct Ranks {
  int rank = 0;
  int size = 1;
  Collectives* tensors = nullptr;  // On the model's device.
  Collectives* host = nullptr;     // On the CPU, in step with `tensors`. The two may be one.
  Collectives* files = nullptr;    // On the CPU, for reading and writing weights while the others may be in use.
};

}  // namespace baton
