// What a list of rules allows. It decides, and touches no network.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/egress/address.h"
#include "base/egress/rules.h"

namespace baton::egress {

// Names are as CanonicalName gives them. A default policy allows nothing.
class Policy {
 public:
  static absl::StatusOr<Policy> Parse(const std::vector<std::string>& allow, const std::vector<std::string>& deny);

  // The most specific kind of rule that lets the name be looked up, for this port or for any. "0.0.0.0/0" and "::/0"
  // count as kEverything.
  std::optional<Rule::Kind> MatchName(std::string_view name, std::optional<uint16_t> port = std::nullopt) const;

  // `name` resolved to `to`, or is empty. `is_own` says that the address is one of this machine's, which only a rule
  // for that very address opens.
  bool Allows(std::string_view name, const Endpoint& to, bool is_own) const;

  // Whether a client with an allowed connection to `to` may ask the server there for this name.
  bool AllowsServerName(std::string_view name, const Endpoint& to, bool is_own) const;

  // The allowed loopback addresses whose rules have a port, in order.
  std::vector<Endpoint> LoopbackEndpoints() const;

 private:
  bool DeniesName(std::string_view name, uint16_t port) const;

  std::vector<Rule> allow_;
  std::vector<Rule> deny_;
};

}  // namespace baton::egress
