#include "sandbox/vm/ext4.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/status.h"

namespace baton::vm {
namespace {

constexpr int64_t kBlock = 4096;
constexpr int64_t kInodeBytes = 256;
constexpr size_t kOldInodeBytes = 128;
constexpr size_t kBlockMapOffset = 40;
constexpr size_t kBlockMapBytes = 60;
constexpr uint32_t kUsesExtents = 0x80000;
constexpr int kMaxExtentDepth = 5;

// 0 beyond the end.
template <typename Number>
Number At(std::string_view bytes, size_t offset) {
  Number value = 0;
  if (offset + sizeof value <= bytes.size()) std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::string_view Part(std::string_view bytes, size_t offset, size_t size = std::string_view::npos) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

std::string_view BlockMap(const Ext4::Inode& inode) { return Part(inode.bytes, kBlockMapOffset, kBlockMapBytes); }

bool IsShortLink(const struct stat& info) {
  return S_ISLNK(info.st_mode) && std::cmp_less(info.st_size, kBlockMapBytes);
}

// The second word has two more bits of seconds, and then the nanoseconds.
timespec TimeAt(std::string_view inode, size_t seconds, size_t extra) {
  const auto more = At<uint32_t>(inode, extra);
  return {At<int32_t>(inode, seconds) + (int64_t{more & 3} << 32), std::min<int64_t>(more >> 2, 999'999'999)};
}

// The offsets of values count from the start of `region`.
bool HasEntry(std::string_view region, size_t at, std::string_view name, std::string_view value) {
  constexpr uint8_t kUserPrefix = 1;
  constexpr size_t kEntryBytes = 16;
  while (At<uint32_t>(region, at) != 0) {
    const size_t name_bytes = At<uint8_t>(region, at);
    if (At<uint8_t>(region, at + 1) == kUserPrefix && Part(region, at + kEntryBytes, name_bytes) == name) {
      return Part(region, At<uint16_t>(region, at + 2), At<uint32_t>(region, at + 8)) == value;
    }
    at += (kEntryBytes + name_bytes + 3) / 4 * 4;
  }
  return false;
}

bool IsUsableName(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.find_first_of({"/\0", 2}) == std::string_view::npos;
}

}  // namespace

Ext4::Ext4(UniqueFd disk, int64_t max_reads) : disk_(std::move(disk)), reads_left_(max_reads) {
  constexpr int64_t kInodesPerGroupOffset = 1024 + 0x28;
  inodes_per_group_ = At<uint32_t>(ReadMetadata(kInodesPerGroupOffset, 4), 0);
}

// `buffer` holds zeros, and keeps them beyond the disk's end.
void Ext4::ReadDisk(int64_t offset, std::span<char> buffer) {
  while (!buffer.empty()) {
    const ssize_t count = ::pread(disk_.get(), buffer.data(), buffer.size(), offset);
    if (count < 0) status_.Update(ErrnoError("cannot read a machine's disk"));
    if (count <= 0) return;
    offset += count;
    buffer = buffer.subspan(count);
  }
}

std::string Ext4::ReadMetadata(int64_t offset, int64_t size) {
  if (--reads_left_ < 0) return "";
  std::string bytes(size, '\0');
  ReadDisk(offset, bytes);
  return bytes;
}

Ext4::Inode Ext4::Find(uint32_t number) {
  if (number == 0 || inodes_per_group_ == 0) return {};
  constexpr int64_t kDescriptorBytes = 32;
  const int64_t group = (number - 1) / inodes_per_group_;
  const int64_t table = At<uint32_t>(ReadMetadata(kBlock + group * kDescriptorBytes + 8, 4), 0);
  Inode inode{.bytes = ReadMetadata(table * kBlock + (number - 1) % inodes_per_group_ * kInodeBytes, kInodeBytes)};
  struct stat& info = inode.info;
  info.st_ino = number;
  info.st_mode = At<uint16_t>(inode.bytes, 0);
  info.st_nlink = At<uint16_t>(inode.bytes, 26);
  info.st_size = At<uint32_t>(inode.bytes, 4) + (int64_t{At<uint16_t>(inode.bytes, 108)} << 32);
  info.st_ctim = TimeAt(inode.bytes, 12, 132);
  info.st_mtim = TimeAt(inode.bytes, 16, 136);
  info.st_atim = {.tv_nsec = At<uint32_t>(inode.bytes, 100) % 1'000'000'000};
  if (S_ISCHR(info.st_mode)) info.st_rdev = At<uint64_t>(BlockMap(inode), 0);
  const bool has_blocks =
      S_ISREG(info.st_mode) || S_ISDIR(info.st_mode) || (S_ISLNK(info.st_mode) && !IsShortLink(info));
  const bool is_bad_link = S_ISLNK(info.st_mode) && (info.st_size == 0 || info.st_size >= kBlock);
  if (is_bad_link || (has_blocks && (At<uint32_t>(inode.bytes, 32) & kUsesExtents) == 0)) info.st_mode = S_IFIFO;
  if (info.st_nlink == 0) info.st_mode = 0;
  return inode;
}

void Ext4::ForEachExtent(std::string_view node, int depth_left, int64_t first, int64_t last,
                         absl::FunctionRef<void(const Extent&)> visit) {
  constexpr uint16_t kMagic = 0xf30a;
  constexpr size_t kEntryBytes = 12;
  constexpr int64_t kLongestWritten = 32768;  // A greater length marks blocks that are reserved, and read as zeros.
  if (At<uint16_t>(node, 0) != kMagic || depth_left < 0) return;
  const size_t end = std::min<size_t>(kEntryBytes * (1 + At<uint16_t>(node, 2)), node.size());
  for (size_t at = kEntryBytes; at < end && reads_left_ >= 0; at += kEntryBytes) {
    const int64_t begins = At<uint32_t>(node, at);
    if (begins > last) return;
    if (At<uint16_t>(node, 6) == 0) {
      const Extent extent{begins, At<uint16_t>(node, at + 4), At<uint32_t>(node, at + 8)};
      if (extent.count <= kLongestWritten && begins + extent.count > first) visit(extent);
    } else if (at + kEntryBytes >= end || At<uint32_t>(node, at + kEntryBytes) > first) {
      ForEachExtent(ReadMetadata(At<uint32_t>(node, at + 4) * kBlock, kBlock), depth_left - 1, first, last, visit);
    }
  }
}

void Ext4::Read(const Inode& inode, int64_t offset, std::span<char> buffer) {
  std::ranges::fill(buffer, '\0');
  if (IsShortLink(inode.info))
    return static_cast<void>(Part(BlockMap(inode), offset).copy(buffer.data(), buffer.size()));
  const int64_t end = offset + std::ssize(buffer);
  int64_t done = offset;  // So that extents which overlap are read once.
  ForEachExtent(BlockMap(inode), kMaxExtentDepth, offset / kBlock, end / kBlock, [&](const Extent& extent) {
    const int64_t from = std::max(done, extent.first * kBlock);
    const int64_t to = std::min(end, (extent.first + extent.count) * kBlock);
    if (from >= to) return static_cast<void>(--reads_left_);
    ReadDisk((extent.start - extent.first) * kBlock + from, buffer.subspan(from - offset, to - from));
    done = to;
  });
}

// The blocks of a hashed folder's index look like blocks without entries.
std::map<std::string, uint32_t> Ext4::List(const Inode& folder) {
  std::map<std::string, uint32_t> children;
  if (!S_ISDIR(folder.info.st_mode)) return children;
  const int64_t last = (folder.info.st_size - 1) / kBlock;
  ForEachExtent(BlockMap(folder), kMaxExtentDepth, 0, last, [&](const Extent& extent) {
    --reads_left_;
    for (int64_t i = 0; i < extent.count && extent.first + i <= last && reads_left_ >= 0; ++i) {
      const std::string block = ReadMetadata((extent.start + i) * kBlock, kBlock);
      constexpr size_t kHeaderBytes = 8;
      for (size_t at = 0; At<uint16_t>(block, at + 4) >= kHeaderBytes; at += At<uint16_t>(block, at + 4)) {
        const std::string_view name = Part(block, at + kHeaderBytes, At<uint8_t>(block, at + 6));
        if (At<uint32_t>(block, at) == 0 || !IsUsableName(name)) continue;
        children.emplace(name, At<uint32_t>(block, at));
        constexpr int64_t kBytesPerEntry = 32;
        name_bytes_left_ -= std::ssize(name) + kBytesPerEntry;
        if (name_bytes_left_ < 0) reads_left_ = -1;
      }
    }
  });
  return children;
}

bool Ext4::HasUserAttribute(const Inode& inode, std::string_view name, std::string_view value) {
  constexpr uint32_t kMagic = 0xea020000;
  constexpr size_t kBlockHeaderBytes = 32;
  const std::string_view inside = Part(inode.bytes, kOldInodeBytes + At<uint16_t>(inode.bytes, kOldInodeBytes));
  if (At<uint32_t>(inside, 0) == kMagic && HasEntry(Part(inside, sizeof kMagic), 0, name, value)) return true;
  const int64_t block = At<uint32_t>(inode.bytes, 104);
  const std::string outside = block == 0 ? "" : ReadMetadata(block * kBlock, kBlock);
  return At<uint32_t>(outside, 0) == kMagic && HasEntry(outside, kBlockHeaderBytes, name, value);
}

}  // namespace baton::vm
