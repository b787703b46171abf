// A task's own tools.
#pragma once

#include "absl/status/status.h"
#include "base/json.h"
#include "proto/task.pb.h"

namespace baton {

// Reads "tools" and "shell".
absl::Status ReadTools(const Json& row, proto::Task& task);

}  // namespace baton
