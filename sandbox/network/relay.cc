#include "sandbox/network/relay.h"

namespace baton::network {

std::unique_ptr<Relay> Relay::Create() { return nullptr; }
std::vector<std::string> LinkEnvironment() { return {}; }

}  // namespace baton::network
