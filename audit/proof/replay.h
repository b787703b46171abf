// Doing again, in our sandbox, what another harness's log says was done.
#pragma once

#include <vector>

#include "audit/trajectory.h"
#include "proto/ledger.pb.h"

namespace baton::audit {

// One call for each step. In a trajectory that uses no tool, a reply's program is saved as the `code` agent's is.
std::vector<proto::Call> ReplayCalls(const Trajectory& trajectory, const proto::Task& task);

// The task, with the folder that the other harness worked in leading to ours.
proto::Task WithForeignFolders(proto::Task task, const Trajectory& trajectory);

}  // namespace baton::audit
