// Carrying out a plan.
#pragma once

#include <ATen/core/Tensor.h>

#include "inference/image_cache.h"
#include "inference/kv_cache.h"
#include "inference/scheduler.h"
#include "model/model.h"

namespace baton {

// Runs the plan's forward pass over `cache` and commits it. Returns the hidden states of its decoder rows.
// `images` may be null if no token is in an image.
at::Tensor RunPlan(const Model& model, const BatchPlan& plan, KvCache& cache, Scheduler& scheduler,
                   ImageCache* images = nullptr);

}  // namespace baton
