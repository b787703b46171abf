#include "tools/worker/worker_model.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <string>

#include "base/status.h"
#include "inference/threads.h"
#include "model/ranks/rank_group.h"
#include "tools/gpu/prepare.h"

namespace baton {
namespace {

// A cluster manager may show each rank all of its machine's GPUs, or only the rank's own.
std::string DeviceOf(const proto::ModelSpec& spec, const WorkerOptions& worker) {
  if (spec.device().empty()) return "cpu";
  if (spec.device() != "cuda" || !worker.local_rank || !c10::impl::hasDeviceGuardImpl(at::kCUDA)) return spec.device();
  const int gpus = static_cast<uint8_t>(c10::impl::getDeviceGuardImpl(at::kCUDA)->deviceCount());
  return gpus > 0 ? absl::StrCat("cuda:", *worker.local_rank % gpus) : spec.device();
}

Division DivisionOf(const proto::WorkerSpec& spec, const WorkerOptions& worker) {
  if (worker.group == nullptr) return {};
  return {.ranks = &worker.group->ranks(),
          .kind = worker.inference                   ? Division::Kind::kServing
                  : spec.trainer().expert_parallel() ? Division::Kind::kExpertParallel
                                                     : Division::Kind::kSharded};
}

}  // namespace

absl::StatusOr<WorkerModel> LoadWorkerModel(proto::WorkerSpec spec, const WorkerOptions& worker) {
  const int asked = spec.threads();
  if (asked < 0) return BadInput("the number of threads cannot be negative");
  WorkerModel loaded{.training_threads = asked > 0 ? asked : std::max(1, AvailableThreads() / worker.cores_shared_by)};
  UseThreads(loaded.training_threads);
  proto::ModelSpec& model = *spec.mutable_model();
  model.set_device(DeviceOf(model, worker));
  const bool on_gpu = model.device().starts_with("cuda");
  const ModelOptions options{.random_init = model.random_init(),
                             .seed = model.seed(),
                             .exact_kv = model.exact_kv(),
                             .device = model.device(),
                             .packed = !spec.has_trainer(),
                             .bfloat16 = on_gpu,
                             .division = DivisionOf(spec, worker)};
  if (on_gpu)
    RETURN_IF_ERROR(PrepareGpu(spec, worker.inference, worker.trainer && spec.has_trainer(), options.division));
  ASSIGN_OR_RETURN(loaded.model, Model::Load(model.folder(), options));
  if (worker.group != nullptr) RETURN_IF_ERROR(worker.group->ConnectDevice(loaded.model->device()));
  loaded.serving_threads = asked > 0 ? asked : ServingThreads(*loaded.model, loaded.training_threads);
  return loaded;
}

}  // namespace baton
