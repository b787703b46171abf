// The rules that a layer's manifest obeys.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/layer.pb.h"

namespace baton::image {

using Entry = proto::Layer::Entry;

inline constexpr uint32_t kFormatVersion = 1;
inline constexpr int64_t kBlockBytes = 4096;
inline constexpr int64_t kDigestBytes = 32;

inline constexpr int64_t kMaxEntries = 2'000'000;
inline constexpr int64_t kMaxDepth = 256;
inline constexpr int64_t kMaxPathBytes = 4095;
inline constexpr int64_t kMaxNameBytes = 255;
inline constexpr int64_t kMaxTextBytes = 128 << 20;  // Of all names and link targets.
inline constexpr int64_t kMaxLayerBytes = int64_t{128} << 30;
inline constexpr int64_t kMaxManifestBytes = 256 << 20;

constexpr int64_t RoundUp(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

// DataLoss unless the entries form a tree within the limits above. Whatever passes can be unpacked and mounted safely.
absl::Status CheckEntries(const proto::Layer& layer);

// FailedPrecondition if `what` is of a newer format.
absl::Status CheckVersion(uint32_t version, std::string_view what);

// With padding.
int64_t DataBytes(const proto::Layer& layer);

// Relative to the root, which itself is ".".
std::string PathOf(const proto::Layer& layer, uint32_t index);

// For each entry, whether it is a folder that directly holds a whiteout.
std::vector<bool> FoldersWithWhiteouts(const proto::Layer& layer);

// One zstd frame.
std::string Compress(std::string_view bytes);
// DataLoss unless it is one frame of at most `max_bytes` whose content has the SHA-256 `digest`, in hex.
absl::StatusOr<std::string> DecompressVerified(std::string_view frame, int64_t max_bytes, std::string_view digest);

// Verifies and checks a manifest as the store holds it.
absl::StatusOr<proto::Layer> DecodeManifest(std::string_view stored, std::string_view digest);

}  // namespace baton::image
