// The HTTP side of the sandbox service: E2B's API and SandboxFusion's. It is a client of the gRPC side, and keeps
// nothing of a sandbox itself.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace grpc {
class Channel;
}

namespace baton::sandbox {

struct HttpOptions {
  std::string host;
  int port = 0;  // 0: any.
  // To SandboxNode and the session services. Each call carries the metadata "authorization: Bearer KEY", with the
  // caller's key, and UNAUTHENTICATED refuses it. Epochs are 0.
  std::shared_ptr<grpc::Channel> channel;
  // Good for that metadata, for requests that a sandbox's access token has authorised. It is the same after a restart,
  // and so may also sign those tokens.
  std::string own_key;
  std::function<bool(std::string_view key)> accepts_key;  // Anything, if the service has no keys.
  std::function<std::string()> metrics;                   // For GET /metrics.
  int grpc_port = 0;                                      // GET /health names it, as {"grpc_port": N}.
};

class HttpServer {
 public:
  // Serves from threads of its own until it is destroyed.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(HttpOptions options);

  virtual ~HttpServer() = default;
  virtual int port() const = 0;
};

}  // namespace baton::sandbox
