// Who may do what.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sandbox/http/backend.h"
#include "sandbox/http/message.h"
#include "sandbox/http/server.h"

namespace baton::sandbox::http {

// Thread-safe.
class Access {
 public:
  explicit Access(const HttpOptions& options) : options_(options), is_open_(options.project_of("").has_value()) {}

  // PermissionDenied if the service has no keys and a web page may have sent the request.
  absl::Status CheckOrigin(const Request& request) const;

  // For gRPC calls on the request's behalf, or Unauthenticated. The key may come as X-API-Key, as a bearer token, as
  // either half of Basic credentials, or in `from_path`.
  absl::StatusOr<Credentials> FindKey(const Request& request, const std::string& from_path = "") const;

  // It names the project, since a request to a sandbox carries nothing else that does.
  std::string Token(std::string_view project, std::string_view sandbox_id) const;
  // Nothing unless the request has a token of that sandbox.
  std::optional<Credentials> FindToken(const Request& request, std::string_view sandbox_id) const;
  // Whether it has the signature that E2B's SDK makes from that token for its file and method. Its expiry is part of
  // what is signed, and is not compared with the clock.
  bool HasSignature(const Request& request, std::string_view project, std::string_view sandbox_id) const;

  // Random, unless `seed` is given.
  std::string NewId(std::string_view seed = "") const;

 private:
  std::string Sign(std::string_view purpose, std::string_view text) const;

  const HttpOptions& options_;
  const bool is_open_;
};

// The user name and password of Basic credentials, or empty strings.
std::pair<std::string, std::string> BasicCredentials(const Request& request);

}  // namespace baton::sandbox::http
