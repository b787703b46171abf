// The agent of a job whose `agent.kind` is "harness": a program in the sandbox drives the rollout, and asks for
// replies.
//
// The program runs in steps, each one command, from a response to its next request. So a request is in the record, with
// the file changes before it, before it is answered; a reply is in the record before it is sent; and a coordinator that
// restarts joins the step in progress like any other command.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "model/text/chat_format.h"
#include "proto/ledger.pb.h"
#include "rollout/harness/request.h"
#include "rollout/record/rollout.h"

namespace baton {

// An event to record, tokens to sample, or the harness's next step to run.
using HarnessMove = std::variant<proto::RolloutEvent, proto::GenerateRequest, proto::Command>;

struct StepOutcome {
  proto::ExecResult result;              // Without the request's body.
  std::optional<ParsedRequest> request;  // Empty if the harness has ended.
};

// It may take a tenth of a second, and needs no record, so it can run on any thread.
StepOutcome ReadStepOutcome(proto::ExecResult result);

// Like an Agent, it keeps no state.
class Harness {
 public:
  // Both must outlive it.
  Harness(const proto::Job& job, const ChatFormat& format) : job_(job), format_(format) {}

  // Called while the rollout has not stopped.
  HarnessMove Next(const Rollout& rollout, const proto::Task& task) const;

  // What to record for a step, all in one commit. `kept_waiting`: the request that the step answered was held up, by an
  // interruption, a queue or a slow model.
  std::vector<proto::RolloutEvent> AfterStep(const Rollout& rollout, const proto::Task& task, StepOutcome outcome,
                                             bool kept_waiting) const;

  // If the reply ends inside `sampled`, before its engine knows: the part to record.
  std::optional<proto::SampledTokens> EarlyEnd(const Rollout& rollout, const proto::SampledTokens& sampled) const;

 private:
  // Each fills in `step`, and returns the event that must follow it, if any.
  std::optional<proto::RolloutEvent> Answer(const Rollout& rollout, const ParsedRequest& request,
                                            proto::HarnessStep& step) const;
  std::optional<proto::RolloutEvent> AnswerChat(const Rollout& rollout, const ParsedRequest& request,
                                                proto::HarnessStep& step) const;

  const proto::Job& job_;
  const ChatFormat& format_;
};

}  // namespace baton
