#include "sandbox/image/packs.h"

#include <zstd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton::image {
namespace {

static_assert(std::endian::native == std::endian::little);

// Larger chunks mean fewer requests, and more that is fetched in vain: a pytest run takes 14.7% of baton/base at
// 128 KiB, and 16.7% at 256 KiB.
constexpr int64_t kChunkBytes = 96 << 10;
constexpr size_t kPacksAtOnce = 4;

std::string PackKeyOf(std::string_view digests) { return "packs/" + Sha256Hex(digests); }

// Returns its chunks' digests.
absl::StatusOr<std::string> StorePack(ObjectStore& objects, const std::string& data) {
  std::string digests;
  std::string pack(RoundUp(std::ssize(data), kChunkBytes) / kChunkBytes * sizeof(uint32_t), '\0');
  for (size_t index = 0; index * kChunkBytes < data.size(); ++index) {
    const std::string_view chunk = std::string_view(data).substr(index * kChunkBytes, kChunkBytes);
    if (std::string digest; absl::HexStringToBytes(Sha256Hex(chunk), &digest)) digests += digest;
    const std::string frame = Compress(chunk);
    const uint32_t size = frame.size();
    std::memcpy(&pack[index * sizeof size], &size, sizeof size);
    pack += frame;
  }
  RETURN_IF_ERROR(objects.Put(PackKeyOf(digests), pack));
  return digests;
}

}  // namespace

std::string ChunkTable::ChunkDigest(int64_t chunk) const {
  return absl::BytesToHexString(std::string_view(digests_).substr(chunk * kDigestBytes, kDigestBytes));
}

std::string ChunkTable::PackKey(int64_t pack) const {
  constexpr int64_t kBytes = kChunksPerPack * kDigestBytes;
  return PackKeyOf(std::string_view(digests_).substr(pack * kBytes, kBytes));
}

int64_t ChunkTable::PackHeaderBytes(int64_t pack) const {
  return std::min(kChunksPerPack, chunks() - pack * kChunksPerPack) * sizeof(uint32_t);
}

absl::StatusOr<std::vector<int64_t>> ChunkTable::ParsePackHeader(int64_t pack, std::string_view bytes) const {
  std::vector<int64_t> bounds = {PackHeaderBytes(pack)};
  for (int64_t at = 0; at < bounds.front(); at += sizeof(uint32_t)) {
    uint32_t size = 0;
    if (std::ssize(bytes) >= bounds.front()) std::memcpy(&size, &bytes[at], sizeof size);
    if (size == 0 || size > ZSTD_compressBound(chunk_bytes_))
      return absl::DataLossError(PackKey(pack) +
                                 " of the image store is damaged; import the image again, with --no-cache");
    bounds.push_back(bounds.back() + size);
  }
  return bounds;
}

absl::StatusOr<std::string> ChunkTable::DecodeChunk(int64_t chunk, std::string_view frame) const {
  const int64_t size = std::min(chunk_bytes_, data_bytes_ - chunk * chunk_bytes_);
  absl::StatusOr<std::string> bytes = DecompressVerified(frame, size, ChunkDigest(chunk));
  if (bytes.ok() && std::ssize(*bytes) == size) return bytes;
  return absl::DataLossError(absl::StrCat("chunk ", chunk % kChunksPerPack, " in ", PackKey(chunk / kChunksPerPack),
                                          " of the image store is damaged; import the image again, with --no-cache"));
}

absl::Status WritePacks(ObjectStore& objects, Draft& draft) {
  constexpr int64_t kPackBytes = kChunksPerPack * kChunkBytes;
  std::string digests;
  std::string data;
  std::deque<std::future<absl::StatusOr<std::string>>> storing;
  const auto flush = [&](size_t leave) -> absl::Status {
    if (!data.empty()) storing.push_back(std::async(StorePack, std::ref(objects), std::exchange(data, {})));
    for (; storing.size() > leave; storing.pop_front()) {
      ASSIGN_OR_RETURN(const std::string stored, storing.front().get());
      digests += stored;
    }
    return absl::OkStatus();
  };
  for (int index = 0; index < draft.layer.entries_size(); ++index) {
    const int64_t size = draft.layer.entries(index).size();
    for (int64_t done = 0; done < size;) {
      const int64_t start = std::ssize(data);
      const int64_t count = std::min(size - done, kPackBytes - start);
      data.resize(start + RoundUp(count, kBlockBytes));
      RETURN_IF_ERROR(draft.read(index, done, std::span(data).subspan(start, count)));
      done += count;
      if (std::ssize(data) == kPackBytes) RETURN_IF_ERROR(flush(kPacksAtOnce - 1));
    }
  }
  RETURN_IF_ERROR(flush(0));
  draft.layer.set_chunk_bytes(kChunkBytes);
  draft.layer.set_chunk_digests(std::move(digests));
  return absl::OkStatus();
}

absl::StatusOr<std::deque<std::string>> PackStream::Fetch(int64_t pack) const {
  const int64_t max_bytes = table_.PackHeaderBytes(pack) + kChunksPerPack * ZSTD_compressBound(table_.chunk_bytes());
  ASSIGN_OR_RETURN(const std::string bytes, objects_.Get(table_.PackKey(pack), 0, max_bytes));
  ASSIGN_OR_RETURN(const std::vector<int64_t> bounds, table_.ParsePackHeader(pack, bytes));
  std::deque<std::string> chunks;
  for (size_t index = 0; index + 1 < bounds.size(); ++index) {
    const std::string_view frame =
        std::string_view(bytes).substr(std::min(bounds[index], std::ssize(bytes)), bounds[index + 1] - bounds[index]);
    ASSIGN_OR_RETURN(chunks.emplace_back(), table_.DecodeChunk(pack * kChunksPerPack + index, frame));
  }
  return chunks;
}

absl::StatusOr<std::string_view> PackStream::Read(int64_t max_bytes) {
  if (!chunks_.empty() && consumed_ == chunks_.front().size()) {
    chunks_.pop_front();
    consumed_ = 0;
  }
  if (chunks_.empty()) {
    for (; fetching_.size() < kPacksAtOnce && next_pack_ < table_.packs(); ++next_pack_)
      fetching_.push_back(std::async(&PackStream::Fetch, this, next_pack_));
    ASSIGN_OR_RETURN(chunks_, fetching_.front().get());
    fetching_.pop_front();
  }
  const std::string_view bytes = std::string_view(chunks_.front()).substr(consumed_, max_bytes);
  consumed_ += bytes.size();
  return bytes;
}

}  // namespace baton::image
