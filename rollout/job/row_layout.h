// The keys of a [[tasks]] table that say how its rows become tasks.
#pragma once

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/tasks/tasks.h"

namespace baton {

// Reads the files that those keys name, and adds the data set's reward function, if it has one, to `run`.
absl::StatusOr<RowLayout> LoadRowLayout(const proto::Job::DataSet& set, proto::Run& run);

// For a data set that has no rows.
absl::Status RefuseRowKeys(const proto::Job::DataSet& set);

}  // namespace baton
