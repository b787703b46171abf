// What a rollout's sandboxes hold. All are functions of the record, so any can be built again at any time.
#pragma once

#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"

namespace baton {

// The task's files, before its setup has run.
proto::SandboxSpec TaskSandbox(const proto::Job& job, const proto::Task& task);

// The same, recording the audit's evidence if the job wants it. An agent starts in this.
proto::SandboxSpec WatchedSandbox(const proto::Job& job, const proto::Task& task);

// The agent's sandbox, as its last committed command left it.
proto::SandboxSpec AgentSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout);

// The task as the agent found it: its files, and whatever its setup changed.
proto::SandboxSpec UntouchedSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout);

// The untouched task, with the agent's changes to the workspace and to the task's artifacts, and no others. Links that
// could lead to the hidden tests are left out.
proto::SandboxSpec VerifierSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout);

}  // namespace baton
