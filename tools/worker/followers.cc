#include "tools/worker/followers.h"

#include "base/status.h"
#include "inference/threads.h"
#include "model/expert_exchange.h"
#include "model/ranks/messages.h"
#include "model/ranks/rank_group.h"
#include "tools/worker/published_weights.h"
#include "tools/worker/worker_model.h"
#include "trainer/lead_trainer.h"

namespace baton {
namespace {

// Rank 0 announces the weights to load, or nothing if it wants the checksum.
absl::Status FollowWeightsRequest(Model& model) {
  Collectives& files = *model.ranks()->files;
  proto::WeightVersion weights;
  if (!weights.ParseFromString(Announce(files))) return absl::InternalError("cannot parse the request of rank 0");
  if (weights.location().empty()) {
    model.Checksum();
  } else {
    Agree(&files, LoadPublishedWeights(weights, model)).IgnoreError();  // Rank 0 reports it.
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FollowRankZero(const WorkerOptions& options) {
  proto::WorkerSpec spec;
  if (!spec.ParseFromString(Announce(*options.group->ranks().host))) {
    return absl::InternalError("cannot parse the job's settings from rank 0");
  }
  ASSIGN_OR_RETURN(WorkerModel loaded, LoadWorkerModel(spec, options));
  Model& model = *loaded.model.release();  // Threads use it until the process ends.
  if (options.trainer) return FollowLeadTrainer(model, spec);
  UseThreads(loaded.serving_threads);
  const auto serve_experts = [&model] {
    ServeExpertsOnce(model.weights());
    return absl::OkStatus();
  };
  return RepeatUntilFailure({serve_experts, [&model] { return FollowWeightsRequest(model); }});
}

void TellFollowers(RankGroup& group, const proto::WorkerSpec& spec) {
  Announce(*group.ranks().host, spec.SerializeAsString());
}

absl::Status LoadOnAllRanks(const proto::WeightVersion& weights, Model& model) {
  Announce(*model.ranks()->files, weights.SerializeAsString());
  return Agree(model.ranks()->files, LoadPublishedWeights(weights, model));
}

uint64_t ChecksumOnAllRanks(const Model& model) {
  Announce(*model.ranks()->files);
  return model.Checksum();
}

}  // namespace baton
