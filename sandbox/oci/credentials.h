// What `docker login` left behind.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "sandbox/oci/progress.h"

namespace baton::oci {

// All empty if there are none.
struct Credentials {
  std::string user;
  std::string password;
  std::string identity_token;  // OAuth's refresh token.
  std::string registry_token;  // For the registry itself.
};

// `registry` is as in a reference. A credential helper that fails is reported, and counts as having none.
absl::StatusOr<Credentials> FindCredentials(const std::string& registry, const Progress& progress);

}  // namespace baton::oci
