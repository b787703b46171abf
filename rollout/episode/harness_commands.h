// The commands that run a harness from one request to the next. Each follows from the record.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "proto/ledger.pb.h"
#include "rollout/episode/commands.h"
#include "rollout/record/rollout.h"

namespace baton {

// What the endpoint lists. It answers to any name.
inline constexpr char kHarnessModelName[] = "baton";

// That of the rollout's step number `step`, which may be the next. The first starts the harness, and each of the others
// gives it the response to the step before.
proto::Command HarnessCommand(const proto::Job& job, const proto::Task& task, const Rollout& rollout, size_t step);

// The steps that have run, less those that only asked again for a response that was lost.
std::vector<RecordedCommand> RecordedHarnessCommands(const proto::Job& job, const proto::Task& task,
                                                     const Rollout& rollout);

// How a step that ran again differs in what it asked for, if it does. What a harness prints does not count.
std::optional<std::string> RequestDifference(const proto::HarnessStep& recorded, const proto::ExecResult& replayed);

}  // namespace baton
