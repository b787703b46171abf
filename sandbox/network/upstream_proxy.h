// The HTTP proxy through which the node itself reaches the world, by curl's conventions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/egress/address.h"
#include "base/egress/rules.h"

namespace baton::network {

struct UpstreamProxy {
  // "[http://][USER:PASSWORD@]HOST[:PORT][/]". The error does not repeat it.
  static absl::StatusOr<UpstreamProxy> Parse(std::string_view url);

  // `target` is "HOST:PORT".
  std::string ConnectRequest(std::string_view target) const;

  std::string host;
  uint16_t port = 0;
  std::string credentials;
};

class ProxySettings {
 public:
  // From http_proxy, https_proxy and no_proxy, or the same in capitals.
  static absl::StatusOr<ProxySettings> FromEnvironment();

  // Null for a direct connection, which is also what an address gets that is not public. `name` may be empty.
  const UpstreamProxy* For(std::string_view name, const std::optional<egress::Address>& address, uint16_t port) const;

 private:
  std::optional<UpstreamProxy> for_port_80_;
  std::optional<UpstreamProxy> for_other_ports_;
  std::vector<egress::Rule> exceptions_;
};

}  // namespace baton::network
