// The HTTP side of the sandbox service: E2B's API and SandboxFusion's. It is a client of the gRPC side, and keeps
// nothing of a sandbox itself.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/tls.h"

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
  // Good for that metadata in any project, for requests that a sandbox's access token has authorised. It is the same
  // after a restart and on every replica of a gateway, and so may also sign those tokens.
  std::string own_key;
  // Nothing for a wrong key. A service without keys has a project for any.
  std::function<std::optional<std::string>(std::string_view key)> project_of;
  std::vector<std::string> projects;                               // All that `project_of` may give.
  std::function<std::string(const std::string& project)> metrics;  // For GET /metrics.
  int grpc_port = 0;                                               // GET /health names it, as {"grpc_port": N}.
  std::optional<TlsIdentity> tls;
};

class HttpServer {
 public:
  // Serves from threads of its own until it is destroyed.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(HttpOptions options);

  virtual ~HttpServer() = default;
  virtual int port() const = 0;
};

}  // namespace baton::sandbox
