#include "sandbox/http/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/host_name.h"
#include "base/sha256.h"

namespace baton::sandbox::http {
namespace {

bool SecretsAreEqual(std::string_view a, std::string_view b) {
  return a.size() == b.size() && ::CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string Authorization(const Request& request, std::string_view scheme) {
  const std::string header = request.Header("authorization");
  if (!absl::StartsWithIgnoreCase(header, scheme)) return "";
  return std::string(absl::StripAsciiWhitespace(std::string_view(header).substr(scheme.size())));
}

// Whether nobody else's DNS can have led a browser here by this Host.
bool IsOurHost(const std::string& header, const std::string& listening_on) {
  const bool is_v6 = header.starts_with('[');
  const std::string name = is_v6 ? header.substr(1, header.find(']') - 1) : header.substr(0, header.find(':'));
  if (in6_addr address; ::inet_pton(is_v6 ? AF_INET6 : AF_INET, name.c_str(), &address) == 1) return true;
  return std::ranges::any_of(std::array<std::string, 3>{"localhost", listening_on, HostName()},
                             [&](const std::string& ours) { return absl::EqualsIgnoreCase(name, ours); });
}

}  // namespace

absl::Status Access::CheckOrigin(const Request& request) const {
  if (!is_open_) return absl::OkStatus();
  const std::string site = request.Header("sec-fetch-site");
  if (request.headers.contains("origin") || (!site.empty() && site != "none")) {
    return absl::PermissionDeniedError("a service without keys takes no requests from web pages; give it --api-key");
  }
  if (!request.headers.contains("host") || IsOurHost(request.Header("host"), options_.host)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "a service without keys must be called by an IP address, localhost or its machine's name; or give it --api-key");
}

absl::StatusOr<std::string> Access::FindKey(const Request& request, const std::string& from_path) const {
  if (is_open_) return options_.own_key;
  const auto [user, password] = BasicCredentials(request);
  bool has_one = false;
  for (const std::string& key :
       {request.Header("x-api-key"), Authorization(request, "bearer "), password, user, from_path}) {
    if (key.empty()) continue;
    has_one = true;
    // gRPC ends the process if metadata holds anything else.
    if (std::ranges::all_of(key, absl::ascii_isprint) && options_.accepts_key(key)) return key;
  }
  return absl::UnauthenticatedError(has_one ? "the API key is wrong" : "this service needs an API key");
}

bool Access::HasToken(const Request& request, std::string_view sandbox_id) const {
  return SecretsAreEqual(request.Header("x-access-token"), Token(sandbox_id));
}

bool Access::HasSignature(const Request& request, std::string_view sandbox_id) const {
  std::string text =
      absl::StrCat(request.Query("path"), request.method == "GET" ? ":read:" : ":write:", request.Query("username"),
                   ":", Token(sandbox_id));
  if (request.query.contains("signature_expiration"))
    absl::StrAppend(&text, ":", request.Query("signature_expiration"));
  std::string digest;
  CHECK(absl::HexStringToBytes(Sha256Hex(text), &digest));
  const std::string padded = absl::Base64Escape(digest);
  return SecretsAreEqual(request.Query("signature"), "v1_" + padded.substr(0, padded.find('=')));
}

std::string Access::NewId(std::string_view seed) const {
  std::string random(16, '\0');
  if (seed.empty()) CHECK_EQ(::RAND_bytes(reinterpret_cast<unsigned char*>(random.data()), random.size()), 1);
  return "e" + Sign("id", seed.empty() ? random : seed).substr(0, 20);
}

std::string Access::Sign(std::string_view purpose, std::string_view text) const {
  const std::string message = absl::StrCat("e2b-", purpose, ":", text);
  std::string code(32, '\0');
  CHECK(::HMAC(::EVP_sha256(), options_.own_key.data(), options_.own_key.size(),
               reinterpret_cast<const unsigned char*>(message.data()), message.size(),
               reinterpret_cast<unsigned char*>(code.data()), nullptr) != nullptr);
  return absl::BytesToHexString(code);
}

std::pair<std::string, std::string> BasicCredentials(const Request& request) {
  std::string credentials;
  if (!absl::Base64Unescape(Authorization(request, "basic "), &credentials)) return {};
  return absl::StrSplit(credentials, absl::MaxSplits(':', 1));
}

}  // namespace baton::sandbox::http
