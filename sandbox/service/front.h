// The two ports of a service or a gateway, with their TLS, keys and metrics.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/tls.h"
#include "sandbox/service/address.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/metrics.h"
#include "sandbox/service/projects.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace baton::sandbox {

class HttpServer;

struct FrontOptions {
  bool has_keys() const { return !keys.empty() || !gateway_keys.empty() || !projects.empty(); }

  std::string host = "127.0.0.1";
  int port = 8642;  // For HTTP. 0: any.
  int grpc_port = 0;
  std::optional<TlsIdentity> tls;
  std::vector<std::string> keys;  // Of the default project.
  std::vector<std::string> gateway_keys;
  Projects projects;
};

struct FrontAddresses {
  std::string url;   // "http://127.0.0.1:8642"
  std::string grpc;  // "127.0.0.1:40000"
  int port = 0;
  int grpc_port = 0;
};

// Refuses a host beyond loopback without keys and TLS, and ports that are taken.
absl::StatusOr<ListeningHost> CheckFront(const FrontOptions& options);

// Those of `options`, and if there are any, `own_key` with a gateway's rights. No key may be of two projects.
absl::StatusOr<Keys> KeysOf(const FrontOptions& options, const std::string& own_key);

class Front {
 public:
  using Services = std::vector<std::unique_ptr<grpc::Service>>;

  struct Parts {
    ListeningHost host;
    const Keys& keys;     // It must outlive the front.
    std::string own_key;  // See HttpOptions.
    Services services;    // They check the keys themselves.
    // Of one project, or of all. Thread-safe.
    std::function<std::vector<Gauge>(const std::optional<std::string>& project)> gauges;
  };

  static absl::StatusOr<std::unique_ptr<Front>> Start(const FrontOptions& options, Parts parts);

  // Cancels the calls that do not end within a second, and waits for them.
  ~Front();

  const FrontAddresses& addresses() const { return addresses_; }

 private:
  explicit Front(Parts parts);

  // Returns the address at which this process reaches it without TLS.
  absl::StatusOr<std::string> ServeGrpc(const FrontOptions& options);
  absl::Status ServeHttp(const FrontOptions& options, const std::string& grpc_address);

  const Parts parts_;
  Metrics metrics_;
  FrontAddresses addresses_;
  std::unique_ptr<grpc::Server> grpc_;
  std::unique_ptr<HttpServer> http_;
};

}  // namespace baton::sandbox
