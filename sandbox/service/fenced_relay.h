#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sandbox/network/relay.h"

namespace baton::sandbox {

// `relay`, but that every sandbox also has the rules in `deny`, which have passed egress::CheckRule.
std::shared_ptr<network::Relay> Fence(std::shared_ptr<network::Relay> relay, std::vector<std::string> deny);

}  // namespace baton::sandbox
