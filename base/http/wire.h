// The bytes of one accepted connection, in the clear or inside TLS.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/tls.h"

namespace baton::http {

// It never blocks, raises no SIGPIPE, and does not own the socket. One thread at a time.
class Wire {
 public:
  struct Progress {
    std::ptrdiff_t bytes =
        -1;             // 0: the client has closed. -1: none, and the connection is broken unless `await` is set.
    int16_t await = 0;  // The poll events after which to make the same call again.
  };

  // Holds a TLS record, so that nothing is left in the wire where poll would not see it.
  static constexpr size_t kBufferBytes = 32 << 10;

  virtual ~Wire() = default;
  virtual Progress Receive(std::span<char, kBufferBytes> buffer) = 0;
  virtual Progress Send(std::string_view bytes) = 0;
  virtual void EndSending() = 0;
};

// For a non-blocking socket. Thread-safe.
using WireMaker = std::function<std::unique_ptr<Wire>(int socket)>;

absl::StatusOr<WireMaker> NewWireMaker(const std::optional<TlsIdentity>& tls);

}  // namespace baton::http
