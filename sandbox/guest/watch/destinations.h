// Which socket addresses lead nowhere in a sandbox, whose only interface is loopback.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace baton::guest {

// Each `address` is the bytes of a sockaddr.

// As Evidence.Connection spells it, if it is an IP address outside the sandbox, or a name server or an abstract Unix
// socket ("@name") that nothing inside serves. The node strikes out those that its relay allowed.
std::optional<std::string> UnservedAddress(std::string_view address);

// The path, if it names a Unix socket other than those that the C library tries unasked.
std::optional<std::string> SocketPath(std::string_view address);

}  // namespace baton::guest
