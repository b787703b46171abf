#include "sandbox/http/access.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/http/guard.h"
#include "base/sha256.h"

namespace baton::sandbox::http {

using baton::http::Authorization;
using baton::http::SecretsAreEqual;

absl::Status Access::CheckOrigin(const Request& request) const {
  return is_open_ ? baton::http::RefuseWebPages(request, options_.host) : absl::OkStatus();
}

absl::StatusOr<Credentials> Access::FindKey(const Request& request, const std::string& from_path) const {
  if (is_open_) return Credentials{options_.own_key, kDefaultProject};
  const auto [user, password] = BasicCredentials(request);
  bool has_one = false;
  for (const std::string& key :
       {request.Header("x-api-key"), Authorization(request, "bearer "), password, user, from_path}) {
    if (key.empty()) continue;
    has_one = true;
    // gRPC ends the process if metadata holds anything else.
    if (!std::ranges::all_of(key, absl::ascii_isprint)) continue;
    if (std::optional<std::string> project = options_.project_of(key)) return Credentials{key, *std::move(project)};
  }
  return absl::UnauthenticatedError(has_one ? "the API key is wrong" : "this service needs an API key");
}

std::string Access::Token(std::string_view project, std::string_view sandbox_id) const {
  if (project == kDefaultProject) return Sign("token", sandbox_id);
  return absl::StrCat(project, ".", Sign("project-token", absl::StrCat(project, ".", sandbox_id)));
}

std::optional<Credentials> Access::FindToken(const Request& request, std::string_view sandbox_id) const {
  const std::string token = request.Header("x-access-token");
  const size_t dot = token.find('.');
  const std::string project = dot == std::string::npos ? kDefaultProject : token.substr(0, dot);
  const bool is_known = std::ranges::count(options_.projects, project) > 0;
  if (!SecretsAreEqual(token, Token(project, sandbox_id)) || !is_known) return std::nullopt;
  return Credentials{options_.own_key, project};
}

bool Access::HasSignature(const Request& request, std::string_view project, std::string_view sandbox_id) const {
  std::string text =
      absl::StrCat(request.Query("path"), request.method == "GET" ? ":read:" : ":write:", request.Query("username"),
                   ":", Token(project, sandbox_id));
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
