// Hands generation requests to the inference workers that hold the right weights.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "proto/worker.pb.h"

namespace baton {

// Whoever waits for a request's tokens.
class TokenSink {
 public:
  virtual ~TokenSink() = default;

  // An error means that the worker broke the protocol.
  virtual absl::Status OnTokens(const proto::SampledTokens& sampled) = 0;
  virtual absl::Status OnChatReply(const proto::ChatReply& chat) = 0;

  // The request is over, or its worker is gone: either way the sink asks again if it wants more. An error means that
  // the worker could not serve it.
  virtual void OnRequestEnded(const absl::Status& status) = 0;
};

// Not thread-safe.
class InferencePool {
 public:
  struct Stream {
    std::function<void(proto::InferenceCommand)> send;
    std::function<void(const absl::Status&)> end;
  };

  // `has_trainer`: it can serve weights that a trainer has published without writing them anywhere.
  void AddWorker(uint64_t epoch, bool has_trainer, Stream stream);

  // Tells the worker that it has been given up on, and hands its requests back.
  void RemoveWorker(uint64_t epoch);

  // Tells every worker that the job has ended.
  void DismissWorkers();

  // Makes every worker load `weights`, which must already be in the ledger. With a checksum of 0, that of the first
  // worker to load them is taken.
  void Serve(const proto::WeightVersion& weights, bool from_trainer);

  // The current weights can no longer be loaded. Workers that hold them go on serving.
  void Withdraw() { withdrawn_ = true; }

  const proto::WeightVersion& weights() const { return weights_; }

  // Requests of one `group` go to the same worker, which computes their prompt once. `sink` must outlive the request.
  void Submit(proto::GenerateRequest request, uint64_t group, TokenSink& sink);

  // Ends the sink's request, if it has one, without telling it.
  void Cancel(const TokenSink& sink);

  // If the worker could not load the current weights: DataLoss if they seem damaged, or Aborted if the fault seems its
  // own. Any other error means that it broke the protocol.
  absl::Status OnReport(uint64_t epoch, const proto::InferenceReport& report);

  // Sends waiting requests to the workers that have confirmed weights that hold exactly `updates` batches.
  void Flush(int64_t updates);

  // Whether the worker is connected, and has no request and no weights to load.
  bool IsIdle(uint64_t epoch) const;

 private:
  struct Waiting {
    proto::GenerateRequest request;
    uint64_t group = 0;
    TokenSink* sink = nullptr;
  };
  struct Worker {
    Stream stream;
    bool has_trainer = false;
    uint64_t loaded_version = 0;
    bool failed_to_load = false;
    absl::flat_hash_map<uint64_t, TokenSink*> requests;  // Null once cancelled.
  };

  bool CanLoad(const Worker& worker) const;
  void SendLoad(const Worker& worker) const;
  absl::Status OnLoadFailed(const proto::LoadFailure& failure, Worker& worker);
  absl::Status OnLoaded(const proto::WeightVersion& loaded, Worker& worker);

  proto::WeightVersion weights_;
  bool withdrawn_ = false;
  bool held_by_trainer_ = false;
  std::map<uint64_t, Worker> workers_;
  std::deque<Waiting> waiting_;
  uint64_t last_request_ = 0;
};

}  // namespace baton
