// A listening TCP port, with a thread for each connection.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/http/message.h"
#include "base/tls.h"

namespace baton::http {

// It holds at most 8,192 connections, or half as many as the process may have descriptors. Beyond that, the oldest
// that is waiting for a request makes room; if there is none, the new one gets 503, which a TLS client sees as a
// failed handshake.
class Listener {
 public:
  // `port` 0: any. With `tls` it speaks only TLS, 1.2 or later.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(const std::string& host, int port, Handler handler,
                                                         const std::optional<TlsIdentity>& tls = std::nullopt);

  // Tells the handlers at work to stop, and waits for them.
  virtual ~Listener() = default;
  virtual int port() const = 0;
};

}  // namespace baton::http
