// Lets many threads use one engine, whose batches then hold all of their requests.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "inference/engine.h"
#include "proto/worker.pb.h"

namespace baton {

// Thread-safe.
class Batcher {
 public:
  // Some requests in progress. Destroying it cancels them.
  class Ticket {
   public:
    Ticket(Batcher& batcher, uint64_t first_id, size_t count) : batcher_(batcher), first_id_(first_id), count_(count) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // Blocks for chunks, whose `request_id` is an index into the requests. Empty only if stopped.
    std::vector<proto::GenerateChunk> Next(const std::stop_token& stop);

    // Chunks already made may still come.
    void Cancel(size_t index);

   private:
    friend Batcher;

    Batcher& batcher_;
    const uint64_t first_id_;
    const size_t count_;
    std::condition_variable_any arrived_;
    std::vector<proto::GenerateChunk> chunks_;  // Guarded by the batcher's mutex.
  };

  static constexpr size_t kMaxSequences = 16384;

  // ResourceExhausted if more than kMaxSequences would be running or waiting.
  absl::StatusOr<std::unique_ptr<Ticket>> Submit(std::vector<proto::GenerateRequest> requests);

  // Does all the computing, on the calling thread, until the engine fails.
  absl::Status Run(Engine& engine);

  // Those that are running or waiting.
  size_t sequences() const;

 private:
  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable has_work_;
  uint64_t next_id_ = 1;
  std::map<uint64_t, Ticket*> owners_;
  std::vector<proto::GenerateRequest> to_add_;
  std::vector<uint64_t> to_cancel_;
};

}  // namespace baton
