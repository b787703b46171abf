#include "base/http/guard.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/host_name.h"

namespace baton::http {

bool IsOurHost(const std::string& header, const std::string& listening_on) {
  const bool is_v6 = header.starts_with('[');
  const std::string name = is_v6 ? header.substr(1, header.find(']') - 1) : header.substr(0, header.find(':'));
  if (in6_addr address; ::inet_pton(is_v6 ? AF_INET6 : AF_INET, name.c_str(), &address) == 1) return true;
  return std::ranges::any_of(std::array<std::string, 3>{"localhost", listening_on, HostName()},
                             [&](const std::string& ours) { return absl::EqualsIgnoreCase(name, ours); });
}

bool SecretsAreEqual(std::string_view a, std::string_view b) {
  return a.size() == b.size() && ::CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string Authorization(const Request& request, std::string_view scheme) {
  const std::string header = request.Header("authorization");
  if (!absl::StartsWithIgnoreCase(header, scheme)) return "";
  return std::string(absl::StripAsciiWhitespace(std::string_view(header).substr(scheme.size())));
}

absl::Status RefuseWebPages(const Request& request, const std::string& listening_on) {
  const std::string site = request.Header("sec-fetch-site");
  if (request.headers.contains("origin") || (!site.empty() && site != "none")) {
    return absl::PermissionDeniedError("a service without keys takes no requests from web pages; give it --api-key");
  }
  if (!request.headers.contains("host") || IsOurHost(request.Header("host"), listening_on)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "a service without keys must be called by an IP address, localhost or its machine's name; or give it --api-key");
}

}  // namespace baton::http
