// A task's background services.
#pragma once

#include "absl/status/status.h"
#include "base/json.h"
#include "proto/task.pb.h"

namespace baton {

// Reads "services", and makes starting them the end of the task's setup and the start of a separate verifier. So a
// rebuilt or replayed sandbox has them too. Call it once the setup and the verifier have been read.
absl::Status AddServices(const Json& row, proto::Task& task);

}  // namespace baton
