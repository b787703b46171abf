#include "base/egress/rules.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace baton::egress {
namespace {

constexpr size_t kLongestName = 253;
constexpr size_t kLongestLabel = 63;

bool IsLabel(std::string_view label) {
  return !label.empty() && label.size() <= kLongestLabel &&
         std::ranges::all_of(label, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; });
}

// As inet_aton reads one part of an address.
bool IsNumber(std::string_view label) {
  return std::ranges::all_of(label, absl::ascii_isdigit) ||
         (absl::ConsumePrefix(&label, "0x") && std::ranges::all_of(label, absl::ascii_isxdigit));
}

// The last colon starts a port unless it lies within an IPv6 address.
size_t FindPort(std::string_view rule) {
  const size_t colon = rule.rfind(':');
  const bool follows_host = colon == rule.find(':') || rule.find_first_of("]/") < colon;
  return follows_host ? colon : std::string_view::npos;
}

// "[::1]", "[fc00::/7]" and "[fc00::]/7" lose their brackets.
std::string WithoutBrackets(std::string_view host) {
  const size_t end = host.find(']');
  if (!host.starts_with('[') || end == std::string_view::npos || host.find(':') > end ||
      (end + 1 < host.size() && host[end + 1] != '/')) {
    return std::string(host);
  }
  return absl::StrCat(host.substr(1, end - 1), host.substr(end + 1));
}

absl::Status BadRule(std::string_view rule, std::string_view cause) {
  constexpr size_t kLongestQuote = 300;
  return BadInput(
      "the network rule \"", absl::CHexEscape(rule.substr(0, kLongestQuote)), "\" ", cause,
      "; a rule is example.org, *.example.org, 192.0.2.1, 192.0.2.0/24, [2001:db8::1], [2001:db8::/32] or *, "
      "and may end in :PORT");
}

}  // namespace

std::optional<std::string> CanonicalName(std::string_view name) {
  std::string canonical = absl::AsciiStrToLower(absl::StripSuffix(name, "."));
  if (canonical.size() > kLongestName) return std::nullopt;
  std::string_view last;
  for (const std::string_view label : absl::StrSplit(canonical, '.')) {
    if (!IsLabel(label)) return std::nullopt;
    last = label;
  }
  if (IsNumber(last)) return std::nullopt;
  return canonical;
}

absl::StatusOr<Rule> ParseRule(std::string_view text) {
  if (text.find("://") != std::string_view::npos) return BadRule(text, "is a URL");
  if (!std::ranges::all_of(text, absl::ascii_isascii)) return BadRule(text, "is not ASCII (use the name's xn-- form)");
  Rule rule;
  const size_t colon = FindPort(text);
  if (colon != std::string_view::npos) {
    rule.port = ParseDecimal(text.substr(colon + 1), UINT16_MAX).value_or(0);
    if (rule.port == 0) return BadRule(text, "has a port that is not from 1 to 65535");
  }
  std::string_view host = text.substr(0, colon);
  if (host == "*") return rule;
  if (const std::optional<Range> range = Range::Parse(WithoutBrackets(host))) {
    rule.kind = Rule::Kind::kRange;
    rule.range = *range;
    return rule;
  }
  const bool is_domain = absl::ConsumePrefix(&host, "*.");
  const std::optional<std::string> name = CanonicalName(host);
  if (!name) return BadRule(text, "names no host, address or range");
  rule.kind = is_domain ? Rule::Kind::kDomain : Rule::Kind::kHost;
  rule.name = is_domain ? '.' + *name : *name;
  return rule;
}

absl::Status CheckRule(std::string_view rule) { return ParseRule(rule).status(); }

}  // namespace baton::egress
