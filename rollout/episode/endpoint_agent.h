// The agents that have a model, when that is a chat endpoint: they deal in messages, and record no tokens.
#pragma once

#include <memory>

#include "proto/ledger.pb.h"
#include "rollout/episode/agent.h"

namespace baton {

// `job` must outlive the agent. Its requests have only `chat_json`.
std::unique_ptr<Agent> MakeEndpointAgent(const proto::Job& job);

// What to record of the answer to such a request.
proto::RolloutEvent ChatReplyEvent(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                   const proto::ChatReply& chat);

}  // namespace baton
