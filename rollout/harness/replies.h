// The model's replies to a harness: where they end, how they are recorded, and how they are sent.
#pragma once

#include <optional>

#include "model/text/chat_format.h"
#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"

namespace baton {

// The first three need a rollout whose reply is being sampled.

// What is still to be sampled of the reply. Empty if it has ended.
std::optional<proto::GenerateRequest> RestOfReply(const proto::Job& job, const ChatFormat& format,
                                                  const Rollout& rollout);

// The start of `sampled`, if one of the request's stop sequences is complete there. Engines know only stop tokens.
std::optional<proto::SampledTokens> UpToStopSequence(const ChatFormat& format, const Rollout& rollout,
                                                     const proto::SampledTokens& sampled);

// For a reply that has ended.
proto::RolloutEvent ReplyEvent(const ChatFormat& format, const Rollout& rollout);

// The reply as the harness got it.
Message SentMessage(const proto::Reply& reply);

// The reply of `turn` in the form that `request` asks for.
proto::HttpResponse ReplyResponse(const ChatFormat& format, const Rollout& rollout, const Turn& turn,
                                  const proto::HarnessRequest& request);

}  // namespace baton
