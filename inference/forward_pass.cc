#include "inference/forward_pass.h"

#include <algorithm>
#include <span>

#include "inference/paged_batch.h"

namespace baton {
namespace {

// While a decoder's windows are still filling, its experts are not the model's own choice for that token.
void BlankWarmUpRouting(const ModelFacts& facts, const BatchPlan& plan, int64_t reach, const at::Tensor& routing) {
  int64_t row = 0;
  for (const Segment& segment : plan.segments) {
    const int rows = segment.end() - segment.first_position;
    const int64_t warming = std::min<int64_t>(segment.decoder_start + reach - segment.first_position, rows);
    if (segment.decoder_start > 0 && warming > 0)
      routing.narrow(0, row, warming).slice(1, facts.decoder_layer).fill_(-1);
    row += rows;
  }
}

}  // namespace

at::Tensor RunPlan(const Model& model, const BatchPlan& plan, KvCache& cache, Scheduler& scheduler,
                   ImageCache* images) {
  cache.Prepare(plan);
  PagedBatch batch(cache, plan.segments);
  batch.set_images(images);
  const ForwardResult result = model.Forward(batch);
  batch.KeepWindows();
  BlankWarmUpRouting(model.facts(), plan, scheduler.options().reach.decoder, result.routing);
  const size_t experts = result.routing.numel();
  scheduler.Commit(plan, {experts > 0 ? result.routing.const_data_ptr<int32_t>() : nullptr, experts});
  return result.hidden;
}

}  // namespace baton
