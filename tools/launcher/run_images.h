// The images that a run's tasks name. A sandbox service has its own, which are not looked up from here.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "storage/ledger.h"

namespace baton {

std::vector<proto::Task*> TasksOf(RunInputs& inputs);

// Fills `inputs.run.images`. InvalidArgument, naming the task, if an image does not exist.
absl::Status PinImages(RunInputs& inputs);

// The same, but an image that the store lacks is fetched, `jobs` at a time. Returns for each task why one of its images
// cannot be had, or else "".
absl::StatusOr<std::vector<std::string>> FetchNamedImages(RunInputs& inputs, int jobs);

// For a run that goes on, perhaps on another machine. An id that the store lacks is replaced, with a warning, by what
// its name leads to now. Returns whether anything changed.
absl::StatusOr<bool> RenewPins(proto::Run& run);

}  // namespace baton
