// Agents: what a rollout does next, given what it has done.
#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "model/image/vision_config.h"
#include "model/text/chat_format.h"
#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"

namespace baton {

// An event to record, or tokens to sample. A request's `id` is left to the caller.
using AgentMove = std::variant<proto::RolloutEvent, proto::GenerateRequest>;

// An agent keeps no state: its move is a function of the record, so resuming needs no code of its own.
class Agent {
 public:
  virtual ~Agent() = default;

  // Called while the rollout has not stopped and all its calls have results.
  virtual AgentMove Next(const Rollout& rollout, const proto::RunTask& task) const = 0;
};

// `job` and `format` must outlive the agent. `format` may be null if the job has no model of its own. Without `vision`,
// a rollout that has an image for the model ends with a task error.
std::unique_ptr<Agent> MakeAgent(const proto::Job& job, const ChatFormat* format,
                                 std::optional<VisionConfig> vision = {});

// Stops with the text of the last reply as the answer.
proto::RolloutEvent StopEvent(const Rollout& rollout, proto::EndReason reason);

// Ends a rollout with no reward.
proto::RolloutEvent FailureEvent(proto::EndReason failure, std::string_view cause);

// The event that ends a rollout whatever its agent would do next, if it has earned one.
std::optional<proto::RolloutEvent> ForcedEnding(const proto::Job& job, const proto::Task& task, const Rollout& rollout);

}  // namespace baton
