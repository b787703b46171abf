// The host that a TLS client asks for (RFC 8446 section 4.1.2, RFC 6066 section 3).
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace baton::network {

inline constexpr size_t kMaxClientHelloBytes = 32 << 10;

struct ServerName {
  enum class State {
    kIncomplete,  // More bytes are needed.
    kAbsent,      // It is not TLS, or names no host.
    kFound,
    kMalformed,  // Also with several names, and beyond kMaxClientHelloBytes.
  };

  // `opening` is all that the client has sent. Safe on any bytes.
  static ServerName Find(std::string_view opening);

  State state;
  std::string name;  // Not checked.
};

}  // namespace baton::network
