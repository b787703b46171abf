// The hub's /resolve/ endpoint, over HTTP.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

struct HubFile {
  std::string name;
  std::string url;
  std::string commit;  // 40 hex digits.
  std::string etag;    // Safe as a file name. Usually the SHA-256 of a large file, or Git's hash of a small one.
  std::optional<int64_t> size;
};

bool IsHex(std::string_view text, size_t digits);

// Errors: NotFound; PermissionDenied, which the hub also says of a model that does not exist; Unavailable.
struct HubClient {
  absl::StatusOr<HubFile> Describe(std::string_view repository, std::string_view revision, std::string_view name) const;

  // Completes whatever an earlier attempt left in `path`, syncs it, and checks its size and hash. On DataLoss the file
  // is removed.
  absl::Status Download(const HubFile& file, const std::filesystem::path& path) const;

  std::string endpoint;
  std::string token;  // Sent to the endpoint alone, never to a host that it redirects to.
  std::string ca_file;
  std::string ca_folder;
  long stall_seconds = 60;
};

}  // namespace baton
