// The images that a run's tasks name. A sandbox service has its own, which are not looked up from here.
#pragma once

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "storage/ledger.h"

namespace baton {

// Fills `inputs.run.images`. InvalidArgument, naming the task, if an image does not exist.
absl::Status PinImages(RunInputs& inputs);

// For a run that goes on, perhaps on another machine. An id that the store lacks is replaced, with a warning, by what
// its name leads to now. Returns whether anything changed.
absl::StatusOr<bool> RenewPins(proto::Run& run);

}  // namespace baton
