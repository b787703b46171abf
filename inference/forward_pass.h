// Carrying out a plan.
#pragma once

#include <ATen/core/Tensor.h>

#include "inference/kv_cache.h"
#include "inference/scheduler.h"
#include "model/model.h"

namespace baton {

// Runs the plan's forward pass over `cache` and commits it. Returns the hidden states of its decoder rows.
at::Tensor RunPlan(const Model& model, const BatchPlan& plan, KvCache& cache, Scheduler& scheduler);

}  // namespace baton
