// How the conversation in a harness's request relates to what the rollout has seen.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "rollout/harness/request.h"
#include "rollout/record/rollout.h"

namespace baton {

// A request whose last message of the assistant's is one of the rollout's replies.
struct Continuation {
  int turn = 0;
  size_t first_new_message = 0;
  // All before that reply is as it was too, and the reply still ends its sequence. Otherwise the history is rewritten.
  bool extends_sequence = false;
};

std::optional<Continuation> FindContinuation(const Rollout& rollout, const ParsedRequest& request);

// What the new messages say of each of the continued turn's calls. Those that are no call's result go with the last.
std::vector<std::string> CallOutputs(const Rollout& rollout, const ParsedRequest& request,
                                     const Continuation& continuation);

// The turn that has answered an equal request, or null.
const Turn* FindEarlierAnswer(const Rollout& rollout, const ParsedRequest& request);

}  // namespace baton
