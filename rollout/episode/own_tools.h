// Calls of a task's own tools.
#pragma once

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"

namespace baton {

// The tool's command in a new shell, with the call's arguments as JSON on standard input, and each declared one in the
// variable arg_NAME. The error for arguments that do not fit the tool's schema is worded for the model.
absl::StatusOr<proto::Command> OwnToolCommand(const proto::TaskTool& tool, const proto::Call& call);

}  // namespace baton
