// What a rollout's sandboxes hold. All are functions of the record, so any can be built again at any time.
#pragma once

#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"

namespace baton {

// Where a sandbox gets the task's files and the setup's changes from. kLayer needs Rollout::setup_layer.
enum class SetupFrom { kRecord, kLayer };

// Gives a stored task what the run holds for it: the ids of its images, and the files of its reward function.
void CompleteFromRun(const proto::Run& run, proto::Task& task);

// Whether it has more than the default image.
bool HasOwnImage(const proto::Task& task);

// The task's files, before its setup has run. Its network, if it has one, is closed until a command opens it.
proto::SandboxSpec TaskSandbox(const proto::Job& job, const proto::Task& task);

// The same, recording the audit's evidence if the job wants it. A setup runs in this.
proto::SandboxSpec WatchedSandbox(const proto::Job& job, const proto::Task& task);

// A layer's files count toward no limit, so a sandbox that holds them itself gets that much more.
void MakeRoomFor(const proto::SetupLayer& layer, proto::SandboxSpec& spec);

// The agent's sandbox before its first command.
proto::SandboxSpec StartingSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                   SetupFrom from);

// The agent's sandbox, as its last committed command left it.
proto::SandboxSpec AgentSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout, SetupFrom from);

// The task as the agent found it, for a verifier: its files, and whatever its setup changed. A Harbor task's separate
// verifier has its own image and limits, and of those changes only the artifacts.
proto::SandboxSpec UntouchedSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                    SetupFrom from = SetupFrom::kRecord);

// The untouched task, with the agent's changes to the task's artifacts and, unless it is Harbor's, to the workspace,
// and no others. Links that could lead to the hidden tests are left out.
proto::SandboxSpec VerifierSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                   SetupFrom from = SetupFrom::kRecord);

}  // namespace baton
