// A harness's part in a command and in its result, between the node's form and the guest's.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "base/status.h"
#include "proto/sandbox.pb.h"
#include "sandbox/guest/protocol.h"

namespace baton::sandbox {

inline absl::Status CheckHarness(const proto::Command& command) {
  constexpr size_t kMaxResponseBytes = 16 << 20;  // It travels in one frame.
  if (!command.has_harness()) return absl::OkStatus();
  if (!command.fresh_shell() || !command.argv().empty()) return BadInput("a harness needs fresh_shell, and no argv");
  if (command.script().size() + command.harness().ByteSizeLong() <= kMaxResponseBytes) return absl::OkStatus();
  return BadInput("a response to a harness may have at most ", kMaxResponseBytes, " bytes");
}

inline void AddHarness(const proto::Command& command, guest::RunScript& request) {
  using enum guest::RunScript::Harness;
  if (!command.has_harness()) return;
  const proto::HttpResponse& response = command.harness().response();
  request.harness = command.harness().start() ? kStart : kResume;
  request.status = response.status();
  request.content_type = response.content_type();
  request.body = response.body();
}

inline bool HasPlausibleRequest(const guest::Outcome& outcome) {
  return outcome.method.size() + outcome.target.size() <= guest::kMaxHttpLineBytes &&
         outcome.body.size() <= guest::kMaxHttpBodyBytes;
}

inline proto::HarnessState TakeHarnessState(guest::Outcome& outcome) {
  proto::HarnessState state;
  state.set_response_lost(outcome.response_lost);
  if (!outcome.has_request) return state;
  state.mutable_request()->set_method(std::move(outcome.method));
  state.mutable_request()->set_target(std::move(outcome.target));
  state.mutable_request()->set_body(std::move(outcome.body));
  return state;
}

}  // namespace baton::sandbox
