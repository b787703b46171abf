// The serving engine: requests in, sampled tokens out. The messages are those of proto/worker.proto.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "inference/cache_shape.h"
#include "inference/sampler.h"
#include "inference/scheduler.h"
#include "proto/worker.pb.h"

namespace baton {

class ImageCache;
class KvCache;
class Model;
class Offload;

// Totals over an engine's life.
struct EngineCounts {
  int64_t computed_tokens = 0;  // Rows of all forward passes, replays and proposals included.
  int64_t decoder_tokens = 0;   // Those of them that went through every layer.
  int64_t restored_tokens = 0;  // From host memory or disk.
  int64_t embedded_images = 0;  // Runs of the vision tower.
  int64_t proposals = 0;
  int64_t accepted_proposals = 0;
};

// Not thread-safe. It has no thread of its own: all work happens in Step.
//
//   engine->Add(request);
//   while (!engine->idle()) {
//     ASSIGN_OR_RETURN(proto::InferenceReport report, engine->Step());
//     for (const proto::GenerateChunk& chunk : report.chunks()) ...
//   }
class Engine {
 public:
  // `model` must outlive the engine. BadInput if EngineLimits refuses `spec`, or the cache is too large for the device.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const Model& model, const proto::EngineSpec& spec);
  ~Engine();

  // A request that cannot be served ends with a FAILED chunk from the next Step. Its id must not be in progress.
  void Add(const proto::GenerateRequest& request);

  // Ends a request without a chunk. Unknown ids are ignored, since the request may just have finished.
  void Cancel(uint64_t id);

  // Frees the device's cache. Requests in progress are restored or computed again.
  void DropCache();

  // Call this whenever the model's weights have changed. It drops the cache, and labels later tokens with `version`.
  // `checksum` is Model::Checksum, if the caller has it already.
  void AdoptWeights(uint64_t version, std::optional<uint64_t> checksum = {});

  // Runs at most one forward pass, and returns a chunk for each request that got tokens or ended. After an error the
  // engine is of no more use.
  absl::StatusOr<proto::InferenceReport> Step();

  // True when Step has nothing to do.
  bool idle() const { return requests_.empty() && ended_.chunks().empty(); }

  EngineCounts counts() const;

  // The device memory of the cache, and how much of it the requests in progress hold.
  int64_t allocated_bytes() const;
  int64_t held_bytes() const;

 private:
  struct Request {
    SamplingRule rule;
    uint64_t seed;
    std::vector<int32_t> stop_tokens;
    int length;        // Tokens so far.
    int max_length;    // At which it ends.
    int routing_from;  // The first position whose routing has not been reported.
    int top_logprobs;
  };

  using Samples = std::vector<absl::StatusOr<SampledToken>>;

  Engine(const Model& model, const EngineLimits& limits);

  absl::Status CheckRequest(const proto::GenerateRequest& request) const;
  absl::Status AddImages(const proto::GenerateRequest& request, std::span<int32_t> tokens);
  absl::Status CheckFits(int64_t tokens) const;
  absl::Status ReserveCache();
  void Iterate(proto::InferenceReport& report);
  Samples Compute(const BatchPlan& plan);
  void Conclude(const BatchPlan::Draw& draw, std::span<const absl::StatusOr<SampledToken>> samples,
                proto::GenerateChunk& chunk);
  void Accept(Request& request, const SampledToken& token, proto::GenerateChunk& chunk) const;
  void Speculate(const BatchPlan& plan);
  void ReportRouting(uint64_t id, Request& request, proto::Routing& routing) const;

  const Model& model_;
  const EngineLimits limits_;
  Scheduler scheduler_;
  std::unique_ptr<KvCache> cache_;    // Null from DropCache until the next forward pass.
  std::unique_ptr<Offload> offload_;  // Null without tiers.
  std::unique_ptr<ImageCache> images_;
  std::optional<uint64_t> checksum_;
  absl::flat_hash_map<uint64_t, Request> requests_;
  proto::InferenceReport ended_;  // Requests that ended as they were added.
  uint64_t weight_version_ = 0;
  EngineCounts counts_;
};

// Adds `requests` to an idle engine and steps it until it is idle again. Returns each request's chunks joined into one,
// in the order of `requests`.
absl::StatusOr<std::vector<proto::GenerateChunk>> GenerateAll(Engine& engine,
                                                              std::span<const proto::GenerateRequest> requests);

// Adds to `whole` the next chunk of the same request. It takes on that chunk's weight version.
void AppendChunk(const proto::GenerateChunk& next, proto::GenerateChunk& whole);

}  // namespace baton
