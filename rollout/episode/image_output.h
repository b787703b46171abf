// Commands whose output is an image, which agent.max_image_bytes turns on.
//
// Nobody knows beforehand that a command will print one, so the sandbox is asked for as much output as an image may
// have, and any other output is cut to agent.max_output_bytes afterwards.
#pragma once

#include "proto/ledger.pb.h"

namespace baton {

// For one of the agent's commands. Its result must then go through ResultEvent.
void AllowImageOutput(const proto::Job::Agent& limits, proto::Command& command);

// Whether ResultEvent will try to decode the output, which can take seconds.
bool PrintedImage(const proto::Job::Agent& limits, const proto::ExecResult& result);

// What is recorded of a call. An image moves to the event's `image` and leaves a line that identifies it. One that is
// damaged or too large leaves only a line that says so. Thread-safe.
proto::RolloutEvent ResultEvent(const proto::Job::Agent& limits, proto::ExecResult result);

}  // namespace baton
