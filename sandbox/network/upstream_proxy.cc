#include "sandbox/network/upstream_proxy.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace baton::network {
namespace {

std::string_view ProxyVariable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') value = std::getenv(absl::AsciiStrToUpper(name).c_str());
  return absl::StripAsciiWhitespace(value == nullptr ? "" : value);
}

absl::StatusOr<std::optional<UpstreamProxy>> ProxyFromVariable(const char* name) {
  const std::string_view url = ProxyVariable(name);
  if (url.empty()) return std::nullopt;
  return WithContext(UpstreamProxy::Parse(url), absl::StrCat("the node's $", name));
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    uint8_t byte = 0;
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           std::from_chars(&text[1], text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

}  // namespace

absl::StatusOr<UpstreamProxy> UpstreamProxy::Parse(std::string_view url) {
  using enum egress::Rule::Kind;
  constexpr std::string_view kScheme = "http://";
  constexpr uint16_t kDefaultPort = 1080;
  if (absl::StartsWithIgnoreCase(url, kScheme)) url.remove_prefix(kScheme.size());
  const size_t at = url.rfind('@');
  const absl::StatusOr<egress::Rule> server = egress::ParseRule(absl::StripSuffix(url.substr(at + 1), "/"));
  if (absl::StrContains(url, "://") || !server.ok() || server->kind < kHost ||
      server->range.bits < egress::Address::kBits) {
    return BadInput("sandboxes can use only a proxy of the form http://[USER:PASSWORD@]HOST[:PORT]");
  }
  std::string credentials = at == std::string_view::npos ? "" : PercentDecoded(url.substr(0, at));
  if (!credentials.empty() && !absl::StrContains(credentials, ':')) credentials += ':';
  return UpstreamProxy{.host = server->kind == kHost ? server->name : server->range.base.ToString(),
                       .port = server->port != 0 ? server->port : kDefaultPort,
                       .credentials = std::move(credentials)};
}

std::string UpstreamProxy::ConnectRequest(std::string_view target) const {
  std::string request = absl::StrCat("CONNECT ", target, " HTTP/1.1\r\nHost: ", target, "\r\n");
  if (!credentials.empty())
    absl::StrAppend(&request, "Proxy-Authorization: Basic ", absl::Base64Escape(credentials), "\r\n");
  return request + "\r\n";
}

absl::StatusOr<ProxySettings> ProxySettings::FromEnvironment() {
  ProxySettings settings;
  ASSIGN_OR_RETURN(settings.for_port_80_, ProxyFromVariable("http_proxy"));
  ASSIGN_OR_RETURN(settings.for_other_ports_, ProxyFromVariable("https_proxy"));
  for (const std::string_view entry : absl::StrSplit(ProxyVariable("no_proxy"), absl::ByAnyChar(", "))) {
    const absl::StatusOr<egress::Rule> rule = egress::ParseRule(absl::StripPrefix(absl::StripPrefix(entry, "*."), "."));
    if (rule.ok()) settings.exceptions_.push_back(*rule);  // Other programs pass over what they cannot read, too.
  }
  return settings;
}

const UpstreamProxy* ProxySettings::For(std::string_view name, const std::optional<egress::Address>& address,
                                        uint16_t port) const {
  using enum egress::Rule::Kind;
  const auto excepts = [&](const egress::Rule& rule) {
    if (rule.port != 0 && rule.port != port) return false;
    if (rule.kind == kRange) return address && rule.range.Contains(*address);
    return rule.kind == kEverything || name == rule.name || name.ends_with('.' + rule.name);
  };
  const std::optional<UpstreamProxy>& proxy = port == 80 ? for_port_80_ : for_other_ports_;
  if (!proxy || (address && egress::RequiredBits(*address) > 0) || std::ranges::any_of(exceptions_, excepts))
    return nullptr;
  return &*proxy;
}

}  // namespace baton::network
