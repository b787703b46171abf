// OCI's and Docker's indexes, manifests and configurations. They may be hostile.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/image.pb.h"
#include "sandbox/oci/streams.h"

namespace baton::oci {

inline constexpr size_t kMaxDocumentBytes = 8 << 20;
inline constexpr size_t kMaxImageLayers = 128;

struct ForeignLayer {
  std::string digest;
  int64_t size = -1;  // Negative if unknown.
  ByteSource bytes;   // Not verified.
};

struct ForeignImage {
  std::string name;       // May be empty.
  proto::Image settings;  // Without layers.
  std::vector<ForeignLayer> layers;
};

// `digest` has passed IsDigest.
using Fetcher = std::function<ByteSource(const std::string& digest, bool is_manifest)>;

// "linux/amd64" or "linux/arm/v7", from that or another of Docker's spellings.
absl::StatusOr<std::string> ParsePlatform(std::string_view text);

// Verified, unless `digest` is empty.
absl::StatusOr<Json> ReadDocument(ByteSource source, const std::string& digest, int64_t size = -1);

// `document` is a manifest, or an index that leads to one for `platform`.
absl::StatusOr<ForeignImage> ReadManifest(const Json& document, const Fetcher& fetch, const std::string& platform);

absl::StatusOr<proto::Image> ReadConfiguration(const Json& configuration, const std::string& platform);

}  // namespace baton::oci
