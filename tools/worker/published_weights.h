// Loading the weights that a trainer in another process has written.
#pragma once

#include "absl/status/status.h"
#include "model/model.h"
#include "proto/worker.pb.h"

namespace baton {

// A WeightLoader for `model`. With `checksum_of_files` it checks every file too: DataLoss then means that they are not
// as they were published, and InvalidArgument that they are, and do not fit the model.
absl::Status LoadPublishedWeights(const proto::WeightVersion& weights, Model& model);

}  // namespace baton
