#pragma once

#include "absl/status/status.h"
#include "sandbox/image/local_cache.h"
#include "tools/layerd/chunk_fetcher.h"

namespace baton::image {

// Serves a mounted FUSE device until its last user has gone. The folder holds the data of each layer whose index is in
// the cache, under the layer's digest. A read that fails or stalls is recorded for Layer::FailureSince.
absl::Status ServeLayerData(int device, LocalCache& cache, ChunkFetcher& fetcher);

}  // namespace baton::image
