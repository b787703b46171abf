// Who may call the sandbox service, and on whose behalf.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::sandbox {

inline constexpr char kKeyVariable[] = "BATON_API_KEY";
inline constexpr char kKeyMetadata[] = "authorization";
inline constexpr std::string_view kKeyPrefix = "Bearer ";
inline constexpr char kOwnerMetadata[] = "baton-owner";

// InvalidArgument unless the key can travel in a header. The message names `source`, and never the key.
absl::Status CheckKey(std::string_view key, std::string_view source);

// $BATON_API_KEY, or "". It is taken out of the environment, so that no child inherits it.
absl::StatusOr<std::string> TakeKeyFromEnvironment();

// One key a line, and at least one. Blank lines and lines that start with "#" are skipped.
absl::StatusOr<std::vector<std::string>> ReadKeyFile(const std::filesystem::path& path);

// 256 random bits in hex, which are kept in `path`, in a private folder, and are the same from then on.
absl::StatusOr<std::string> KeptSecret(const std::filesystem::path& path);

class Keys {
 public:
  explicit Keys(const std::vector<std::string>& keys);

  // True of anything if there are no keys. The time that it takes says nothing about them.
  bool Accepts(std::string_view key) const;

 private:
  std::vector<std::string> digests_;
};

}  // namespace baton::sandbox
