#include "base/egress/policy.h"

#include <algorithm>
#include <set>

#include "base/status.h"

namespace baton::egress {
namespace {

using enum Rule::Kind;

absl::StatusOr<std::vector<Rule>> ParseRules(const std::vector<std::string>& texts) {
  std::vector<Rule> rules;
  for (const std::string& text : texts) {
    ASSIGN_OR_RETURN(const Rule rule, ParseRule(text));
    if (rule.kind != kHost || rule.name != "localhost") {
      rules.push_back(rule);
      continue;
    }
    for (const char* address : {"127.0.0.1", "::1"}) {
      rules.push_back({.kind = kRange, .range = *Range::Parse(address), .port = rule.port});
    }
  }
  return rules;
}

bool CoversPort(const Rule& rule, uint16_t port) { return rule.port == 0 || rule.port == port; }

bool CoversName(const Rule& rule, std::string_view name) {
  return rule.kind == kEverything || (rule.kind == kHost && name == rule.name) ||
         (rule.kind == kDomain && name.ends_with(rule.name));
}

bool CoversAddress(const Rule& rule, const Address& address) {
  return rule.kind == kRange && (rule.range.Contains(address) || rule.range.Contains(Translated(address)));
}

}  // namespace

absl::StatusOr<Policy> Policy::Parse(const std::vector<std::string>& allow, const std::vector<std::string>& deny) {
  Policy policy;
  ASSIGN_OR_RETURN(policy.allow_, ParseRules(allow));
  ASSIGN_OR_RETURN(policy.deny_, ParseRules(deny));
  return policy;
}

// For port 0, only if it does so on every port.
bool Policy::DeniesName(std::string_view name, uint16_t port) const {
  return std::ranges::any_of(deny_, [&](const Rule& rule) { return CoversPort(rule, port) && CoversName(rule, name); });
}

std::optional<Rule::Kind> Policy::MatchName(std::string_view name, std::optional<uint16_t> port) const {
  // Where no address could be reached, a lookup would be all that left.
  const auto denies_family = [&](bool is_v4, uint16_t on_port) {
    return std::ranges::any_of(deny_, [&](const Rule& rule) {
      return rule.kind == kRange && rule.range.is_whole_family() && rule.range.base.is_v4() == is_v4 &&
             CoversPort(rule, on_port);
    });
  };
  const auto is_denied = [&](uint16_t on_port) {
    return DeniesName(name, on_port) || (denies_family(true, on_port) && denies_family(false, on_port));
  };
  if (is_denied(port.value_or(0))) return std::nullopt;
  std::optional<Rule::Kind> best;
  for (const Rule& rule : allow_) {
    const Rule::Kind kind = rule.kind == kRange ? kEverything : rule.kind;
    const bool covers = rule.kind == kRange ? rule.range.is_whole_family() : CoversName(rule, name);
    if (covers && best < kind && (port ? CoversPort(rule, *port) : !is_denied(rule.port))) best = kind;
  }
  return best;
}

bool Policy::Allows(std::string_view name, const Endpoint& to, bool is_own) const {
  const auto denies = [&](const Rule& rule) {
    return CoversPort(rule, to.port) && (rule.kind == kEverything || CoversAddress(rule, to.address));
  };
  if (std::ranges::any_of(deny_, denies) || (!name.empty() && !MatchName(name, to.port))) return false;
  const int required_bits = std::max(RequiredBits(to.address), is_own ? Address::kBits : 0);
  return std::ranges::any_of(allow_, [&](const Rule& rule) {
    if (!CoversPort(rule, to.port)) return false;
    if (required_bits == 0) return CoversName(rule, name) || CoversAddress(rule, to.address);
    return CoversAddress(rule, to.address) && rule.range.bits >= required_bits;
  });
}

bool Policy::AllowsServerName(std::string_view name, const Endpoint& to, bool is_own) const {
  return !DeniesName(name, to.port) && (MatchName(name, to.port) || Allows("", to, is_own));
}

std::vector<Endpoint> Policy::LoopbackEndpoints() const {
  std::set<Endpoint> endpoints;
  for (const Rule& rule : allow_) {
    const Endpoint endpoint{rule.range.base, rule.port};
    if (rule.kind == kRange && rule.port != 0 && endpoint.address.is_loopback() && Allows("", endpoint, true)) {
      endpoints.insert(endpoint);
    }
  }
  return {endpoints.begin(), endpoints.end()};
}

}  // namespace baton::egress
