// A guest's observations in the API's terms.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "proto/sandbox.pb.h"

namespace baton::sandbox {

// Empty if they are malformed, or more than a guest would send.
std::optional<proto::Evidence> ToEvidence(const std::vector<std::string>& observations);

}  // namespace baton::sandbox
