// The serving engine: requests in, sampled tokens out. The messages are those of proto/worker.proto.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "inference/sampler.h"
#include "inference/scheduler.h"
#include "proto/worker.pb.h"

namespace baton {

class KvCache;
class Model;

// Not thread-safe. It has no thread of its own: all work happens in Step.
//
//   engine->Add(request);
//   while (!engine->idle()) {
//     ASSIGN_OR_RETURN(proto::InferenceReport report, engine->Step());
//     for (const proto::GenerateChunk& chunk : report.chunks()) ...
//   }
class Engine {
 public:
  // `model` must outlive the engine. Fields of `spec` that are 0 get the defaults of docs/inference.md. BadInput if a
  // field is negative, or the cache is too small to use or too large for the device.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const Model& model, const proto::EngineSpec& spec);
  ~Engine();

  // A request that cannot be served ends with a FAILED chunk from the next Step. Its id must not be in progress.
  void Add(const proto::GenerateRequest& request);

  // Ends a request without a chunk. Unknown ids are ignored, since the request may just have finished.
  void Cancel(uint64_t id);

  // Forgets all that was computed, and frees the cache's memory. Requests in progress are computed again.
  void DropCache();

  // Call this whenever the model's weights have changed. It drops the cache, and labels later tokens with `version`.
  void AdoptWeights(uint64_t version);

  // Runs at most one forward pass, and returns a chunk for each request that got a token or ended. After an error the
  // engine is of no more use.
  absl::StatusOr<proto::InferenceReport> Step();

  // True when Step has nothing to do.
  bool idle() const { return requests_.empty() && ended_.chunks().empty(); }

  // Rows of all forward passes so far.
  int64_t computed_tokens() const { return computed_tokens_; }

 private:
  struct Request {
    SamplingRule rule;
    uint64_t seed;
    std::vector<int32_t> stop_tokens;
    int length;        // Tokens so far.
    int max_length;    // At which it ends.
    int routing_from;  // The first position whose routing has not been reported.
  };

  Engine(const Model& model, const SchedulerOptions& options, int max_context);

  absl::Status CheckRequest(const proto::GenerateRequest& request) const;
  absl::Status CheckFits(int64_t tokens) const;
  absl::Status ReserveCache();
  std::vector<absl::StatusOr<SampledToken>> Compute(const BatchPlan& plan);
  void Accept(uint64_t id, const SampledToken& token, proto::GenerateChunk& chunk);
  void ReportRouting(uint64_t id, Request& request, proto::Routing& routing) const;

  const Model& model_;
  const SchedulerOptions options_;
  const int max_context_;
  Scheduler scheduler_;
  std::unique_ptr<KvCache> cache_;  // Null from DropCache until the next forward pass.
  absl::flat_hash_map<uint64_t, Request> requests_;
  proto::InferenceReport ended_;  // Requests that ended as they were added.
  uint64_t weight_version_ = 0;
  int64_t computed_tokens_ = 0;
};

// Adds `requests` to an idle engine and steps it until it is idle again. Returns each request's chunks joined into one,
// in the order of `requests`.
absl::StatusOr<std::vector<proto::GenerateChunk>> GenerateAll(Engine& engine,
                                                              std::span<const proto::GenerateRequest> requests);

// Adds to `whole` the next chunk of the same request. It takes on that chunk's weight version.
void AppendChunk(const proto::GenerateChunk& next, proto::GenerateChunk& whole);

}  // namespace baton
