// E2B's egress rules, where everything is allowed by default and allowOut overrides denyOut, as the node's.
#pragma once

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/sandbox.pb.h"
#include "sandbox/http/fields.h"

namespace baton::sandbox::http {

absl::StatusOr<proto::Network> ToNetwork(const Fields& rules, bool allows_internet);

// allowOut and denyOut with the same effect.
Json DescribeNetwork(const proto::Network& network);

bool AllowsInternet(const proto::Network& network);

}  // namespace baton::sandbox::http
