// Who may call the sandbox service, and on whose behalf.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/service/protocol.h"

namespace grpc {
class ServerContext;
}

namespace baton::sandbox {

inline constexpr char kKeyVariable[] = "BATON_API_KEY";

// Empty if the call has none of that name.
std::string_view MetadataValue(const grpc::ServerContext& call, const char* name);

// 1 to 32 lower-case letters and digits, with dashes between them.
bool IsProjectName(std::string_view name);

// InvalidArgument unless the key can travel in a header. The message names `source`, and never the key.
absl::Status CheckKey(std::string_view key, std::string_view source);

// $BATON_API_KEY, or "". It is taken out of the environment, so that no child inherits it.
absl::StatusOr<std::string> TakeKeyFromEnvironment();

// One key a line, and at least one. Blank lines and lines that start with "#" are skipped.
absl::StatusOr<std::vector<std::string>> ReadKeyFile(const std::filesystem::path& path);

// 256 random bits in hex.
std::string RandomSecret();

// A RandomSecret, which is kept in `path`, in a private folder, and is the same from then on.
absl::StatusOr<std::string> KeptSecret(const std::filesystem::path& path);

struct Principal {
  std::string project;
  bool is_gateway = false;  // It may act for any project, ask for reports, and drain.
};

// Without any, every caller has a gateway's rights. Thread-safe once they have been added.
class Keys {
 public:
  // `digest` is a key's SHA-256 in hex.
  void Add(std::string digest, Principal principal) { entries_.emplace_back(std::move(digest), std::move(principal)); }
  bool empty() const { return entries_.empty(); }

  // The time that it takes says nothing about the keys.
  std::optional<Principal> Find(std::string_view key) const;

  // Who made a call, with the project that it is for. Unauthenticated, or PermissionDenied if it names a project that
  // is not its own.
  absl::StatusOr<Principal> Authenticate(const grpc::ServerContext& call) const;

 private:
  std::vector<std::pair<std::string, Principal>> entries_;
};

}  // namespace baton::sandbox
