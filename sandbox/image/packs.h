// A layer's data in the store. A pack is one object for up to 64 chunks: the size of each as 4 bytes, little-endian,
// and then each as a zstd frame. It is named after their digests, so no id depends on the compressor's version.
#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/image/draft.h"
#include "storage/object_store.h"

namespace baton::image {

inline constexpr int64_t kChunksPerPack = 64;

// What a manifest says of its data.
class ChunkTable {
 public:
  explicit ChunkTable(const proto::Layer& layer)
      : digests_(layer.chunk_digests()), chunk_bytes_(layer.chunk_bytes()), data_bytes_(DataBytes(layer)) {}

  int64_t chunk_bytes() const { return chunk_bytes_; }
  int64_t data_bytes() const { return data_bytes_; }
  int64_t chunks() const { return std::ssize(digests_) / kDigestBytes; }
  int64_t packs() const { return RoundUp(chunks(), kChunksPerPack) / kChunksPerPack; }

  std::string ChunkDigest(int64_t chunk) const;
  std::string PackKey(int64_t pack) const;
  int64_t PackHeaderBytes(int64_t pack) const;

  // From a pack's first bytes: where each of its chunks starts, and where the last ends. DataLoss if implausible.
  absl::StatusOr<std::vector<int64_t>> ParsePackHeader(int64_t pack, std::string_view bytes) const;

  // DataLoss unless `frame` holds that chunk.
  absl::StatusOr<std::string> DecodeChunk(int64_t chunk, std::string_view frame) const;

 private:
  std::string digests_;
  int64_t chunk_bytes_;
  int64_t data_bytes_;
};

// Stores the draft's data, replacing any damaged copy, and fills in its chunks.
absl::Status WritePacks(ObjectStore& objects, Draft& draft);

// All of a layer's data in order, verified, with a few packs fetched ahead.
class PackStream {
 public:
  PackStream(ObjectStore& objects, const proto::Layer& layer) : objects_(objects), table_(layer) {}

  // At least one byte, valid until the next call. There must be some left.
  absl::StatusOr<std::string_view> Read(int64_t max_bytes);

 private:
  absl::StatusOr<std::deque<std::string>> Fetch(int64_t pack) const;

  ObjectStore& objects_;
  const ChunkTable table_;
  int64_t next_pack_ = 0;
  std::deque<std::string> chunks_;
  size_t consumed_ = 0;                                                        // Of the first chunk.
  std::deque<std::future<absl::StatusOr<std::deque<std::string>>>> fetching_;  // Last, as they use the others.
};

}  // namespace baton::image
