#include "sandbox/image/manifest.h"

#include <zstd.h>

#include <algorithm>

#include "absl/log/check.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton::image {
namespace {

bool IsFileName(std::string_view name) {
  return !name.empty() && std::ssize(name) <= kMaxNameBytes && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

bool HasSoundFields(const proto::Layer& layer, uint32_t index) {
  const Entry& entry = layer.entries(index);
  if ((entry.mode() & ~01777U) != 0 || entry.mtime_nanos() >= 1'000'000'000) return false;
  if (entry.size() < 0 || entry.size() > (entry.kind() == Entry::FILE ? kMaxLayerBytes : 0)) return false;
  if (entry.opaque() && entry.kind() != Entry::FOLDER) return false;
  if (entry.kind() == Entry::HARD_LINK)
    return entry.same_as() < index && layer.entries(entry.same_as()).kind() == Entry::FILE;
  if (entry.kind() != Entry::SYMLINK) return Entry::Kind_IsValid(entry.kind());
  const std::string& target = entry.target();
  return !target.empty() && std::ssize(target) <= kMaxPathBytes && target.find('\0') == std::string::npos;
}

}  // namespace

absl::Status CheckEntries(const proto::Layer& layer) {
  if (layer.entries().empty() || layer.entries_size() > kMaxEntries + 1 || layer.entries(0).kind() != Entry::FOLDER ||
      layer.entries(0).parent() != 0 || !HasSoundFields(layer, 0)) {
    return absl::DataLossError("it has no root, or too many entries");
  }
  struct Place {
    int64_t depth = 0;
    int64_t path_bytes = -1;
    std::string_view last_child;
  };
  std::vector<Place> places(layer.entries_size());
  for (uint32_t index = 1; index < places.size(); ++index) {
    const Entry& entry = layer.entries(index);
    const auto malformed = [&] { return absl::DataLossError(absl::StrCat("its entry ", index, " is malformed")); };
    if (entry.parent() >= index || layer.entries(entry.parent()).kind() != Entry::FOLDER) return malformed();
    Place& parent = places[entry.parent()];
    if (!IsFileName(entry.name()) || entry.name() <= parent.last_child || !HasSoundFields(layer, index))
      return malformed();
    parent.last_child = entry.name();
    places[index] = {parent.depth + 1, parent.path_bytes + 1 + std::ssize(entry.name())};
    if (places[index].depth > kMaxDepth || places[index].path_bytes > kMaxPathBytes) return malformed();
  }
  if (DataBytes(layer) > kMaxLayerBytes + kMaxEntries * kBlockBytes) return absl::DataLossError("it is too large");
  return absl::OkStatus();
}

absl::Status CheckVersion(uint32_t version, std::string_view what) {
  if (version <= kFormatVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(what, " has format ", version, ", and this Baton reads up to ", kFormatVersion, "; update Baton"));
}

int64_t DataBytes(const proto::Layer& layer) {
  int64_t bytes = 0;
  for (const Entry& entry : layer.entries()) bytes += RoundUp(entry.size(), kBlockBytes);
  return bytes;
}

std::string PathOf(const proto::Layer& layer, uint32_t index) {
  if (index == 0) return ".";
  const Entry& entry = layer.entries(index);
  if (entry.parent() == 0) return entry.name();
  return PathOf(layer, entry.parent()).append("/").append(entry.name());
}

std::vector<bool> FoldersWithWhiteouts(const proto::Layer& layer) {
  std::vector<bool> folders(layer.entries_size());
  for (const Entry& entry : layer.entries()) {
    if (entry.kind() == Entry::WHITEOUT) folders[entry.parent()] = true;
  }
  return folders;
}

std::string Compress(std::string_view bytes) {
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size = ZSTD_compress(frame.data(), frame.size(), bytes.data(), bytes.size(), ZSTD_CLEVEL_DEFAULT);
  CHECK(!ZSTD_isError(size)) << ZSTD_getErrorName(size);
  frame.resize(size);
  return frame;
}

absl::StatusOr<std::string> DecompressVerified(std::string_view frame, int64_t max_bytes, std::string_view digest) {
  // Its two error values are larger than any limit.
  const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size <= static_cast<uint64_t>(max_bytes)) {
    std::string bytes(size, '\0');
    if (ZSTD_decompress(bytes.data(), size, frame.data(), frame.size()) == size && Sha256Hex(bytes) == digest)
      return bytes;
  }
  return absl::DataLossError("it does not match its checksum");
}

absl::StatusOr<proto::Layer> DecodeManifest(std::string_view stored, std::string_view digest) {
  const std::string what = absl::StrCat("the layer sha256:", digest);
  ASSIGN_OR_RETURN(const std::string bytes,
                   WithContext(DecompressVerified(stored, kMaxManifestBytes, digest), what + " is damaged"));
  proto::Layer layer;
  if (!layer.ParseFromString(bytes)) return absl::DataLossError(what + " cannot be parsed");
  RETURN_IF_ERROR(CheckVersion(layer.version(), what));
  RETURN_IF_ERROR(WithContext(CheckEntries(layer), what + " is damaged"));
  constexpr int64_t kMaxChunkBytes = 4 << 20;
  const int64_t chunk = layer.chunk_bytes();
  if (chunk == 0 || chunk % kBlockBytes != 0 || chunk > kMaxChunkBytes ||
      RoundUp(DataBytes(layer), chunk) / chunk * kDigestBytes != std::ssize(layer.chunk_digests())) {
    return absl::DataLossError(what + " is damaged: its chunks do not cover its files");
  }
  return layer;
}

}  // namespace baton::image
