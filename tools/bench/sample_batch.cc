#include "tools/bench/sample_batch.h"

#include <vector>

#include "base/status.h"

namespace baton {
namespace {

proto::TrainingSequence ToSequence(const proto::GenerateRequest& request, const proto::SampledTokens& sampled) {
  const int prompt = request.tokens_size();
  proto::TrainingSequence sequence;
  *sequence.mutable_tokens() = request.tokens();
  sequence.mutable_tokens()->MergeFrom(sampled.tokens());
  sequence.mutable_loss_weights()->Resize(prompt, 0);
  sequence.mutable_loss_weights()->Resize(sequence.tokens_size(), 1);
  sequence.mutable_logprobs()->Resize(prompt, 0);
  sequence.mutable_logprobs()->MergeFrom(sampled.logprobs());
  if (!sampled.top_p_sizes().empty()) sequence.mutable_top_p_sizes()->Resize(prompt, 0);
  sequence.mutable_top_p_sizes()->MergeFrom(sampled.top_p_sizes());
  *sequence.mutable_routing() = sampled.routing();
  return sequence;
}

}  // namespace

absl::StatusOr<proto::Batch> SampleBatch(Engine& engine, std::span<const proto::GenerateRequest> requests) {
  ASSIGN_OR_RETURN(const std::vector<proto::GenerateChunk> chunks, GenerateAll(engine, requests));
  proto::Batch batch;
  *batch.mutable_sampling() = requests.front().sampling();
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (chunks[i].finish() == proto::GenerateChunk::FAILED) return absl::InternalError(chunks[i].error());
    *batch.add_sequences() = ToSequence(requests[i], chunks[i].sampled());
  }
  return batch;
}

}  // namespace baton
