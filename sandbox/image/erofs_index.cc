// The format is that of Linux's fs/erofs/erofs_fs.h, as of 5.16. All numbers are little-endian.
#include "sandbox/image/erofs_index.h"

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

namespace baton::image {
namespace {

constexpr int kBlockBits = 12;
constexpr int64_t kSuperBlockOffset = 1024;
constexpr int64_t kSlotBytes = 128;  // Of the super block, and of a device.
constexpr int64_t kNodeUnit = 32;    // An inode's number is its offset in these.

struct SuperBlock {
  uint32_t magic = 0xe0f5e1e2, checksum = 0, compatible_features = 0;
  uint8_t block_bits = kBlockBits, extra_slots = 0;
  uint16_t root = 0;
  uint64_t inodes = 0, build_seconds = 0;
  uint32_t build_nanos = 0, blocks = 0, inode_start = 0, attribute_start = 0;
  uint8_t uuid[16] = {}, volume[16] = {};
  uint32_t incompatible_features = 0;
  uint16_t compression = 0, extra_devices = 0, device_slot = 0;
};

struct DeviceSlot {
  uint8_t tag[64] = {};
  uint32_t blocks = 0, mapped_at = 0;
};

enum DataLayout : uint16_t { kInBlocks = 0, kInline = 2, kInExtents = 4 };

struct ExtendedInode {
  uint16_t format = 0, attribute_units = 0, mode = 0, reserved = 0;
  uint64_t size = 0;
  uint32_t where = 0, number = 0, uid = 0, gid = 0;
  int64_t mtime_seconds = 0;
  uint32_t mtime_nanos = 0, links = 0;
  uint8_t unused[16] = {};
};
static_assert(sizeof(ExtendedInode) == 64);

// What EROFS calls a chunk index.
struct Extent {
  uint16_t advice = 0, device = 1;
  uint32_t block = 0;
};

struct [[gnu::packed]] FolderEntry {
  uint64_t node = 0;
  uint16_t name_offset = 0;
  uint8_t type = 0, reserved = 0;
};

template <typename T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

void AppendUserAttribute(std::string& attributes, std::string_view name, std::string_view value) {
  constexpr size_t kHeaderBytes = 12;
  constexpr char kUserPrefix = 1;
  if (attributes.empty()) attributes.resize(kHeaderBytes);
  attributes += {static_cast<char>(name.size()), kUserPrefix, static_cast<char>(value.size()), 0};
  attributes.append(name).append(value);
  attributes.resize(RoundUp(std::ssize(attributes), 4));
}

class IndexWriter {
 public:
  IndexWriter(const proto::Layer& layer, uint32_t owner, bool data_follows)
      : layer_(layer), owner_(owner), data_follows_(data_follows), nodes_(layer.entries_size()) {
    nodes_[0].links = 2;
    for (uint32_t index = 1; index < nodes_.size(); ++index) {
      const Entry& entry = layer.entries(index);
      nodes_[entry.parent()].children.push_back(index);
      ++nodes_[InodeOf(index)].links;
      if (entry.kind() != Entry::FOLDER) continue;
      ++nodes_[index].links;
      ++nodes_[entry.parent()].links;
    }
  }

  // Folders name their children by position. Sizes do not depend on those, so a first pass finds them.
  std::string Write() && {
    WritePass();
    WritePass();
    return std::move(image_);
  }

 private:
  struct Node {
    int64_t offset = 0;
    uint32_t links = 0;
    std::vector<uint32_t> children;
  };

  uint32_t InodeOf(uint32_t index) const {
    return layer_.entries(index).kind() == Entry::HARD_LINK ? layer_.entries(index).same_as() : index;
  }

  void WritePass() {
    data_blocks_ = data_follows_ ? image_.size() / kBlockBytes : 0;
    image_.assign(kSuperBlockOffset + 2 * kSlotBytes, '\0');
    SuperBlock super;
    for (uint32_t index = 0; index < nodes_.size(); ++index) {
      if (InodeOf(index) != index) continue;
      AppendInode(index);
      ++super.inodes;
    }
    image_.resize(RoundUp(std::ssize(image_), kBlockBytes));
    super.root = nodes_[0].offset / kNodeUnit;
    super.blocks = data_follows_ ? data_blocks_ : image_.size() / kBlockBytes;
    if (data_blocks_ > 0 && !data_follows_) {
      constexpr uint32_t kExtentsAndDevices = 0x4 | 0x8;
      super.incompatible_features = kExtentsAndDevices;
      super.extra_devices = 1;
      super.device_slot = kSuperBlockOffset / kSlotBytes + 1;
      Overwrite(kSuperBlockOffset + kSlotBytes, BytesOf(DeviceSlot{.blocks = data_blocks_}));
    }
    Overwrite(kSuperBlockOffset, BytesOf(super).substr(0, offsetof(SuperBlock, device_slot) + sizeof(uint16_t)));
  }

  void Overwrite(int64_t offset, std::string_view bytes) { image_.replace(offset, bytes.size(), bytes); }

  // Each block has entries and then their names, sorted throughout.
  std::string FolderBlocks(uint32_t index) const {
    std::vector<std::pair<std::string_view, uint32_t>> items = {{".", index}, {"..", layer_.entries(index).parent()}};
    for (const uint32_t child : nodes_[index].children)
      items.emplace_back(layer_.entries(child).name(), InodeOf(child));
    std::ranges::sort(items);
    std::string content;
    for (size_t first = 0, end = 0; first < items.size(); first = end) {
      for (int64_t used = 0; end < items.size(); ++end) {
        used += sizeof(FolderEntry) + items[end].first.size();
        if (used > kBlockBytes) break;
      }
      content.resize(RoundUp(std::ssize(content), kBlockBytes));
      std::string names;
      for (size_t at = first; at < end; ++at) {
        const Entry::Kind kind = layer_.entries(items[at].second).kind();
        FolderEntry entry;
        entry.node = nodes_[items[at].second].offset / kNodeUnit;
        entry.name_offset = (end - first) * sizeof entry + names.size();
        entry.type = kind == Entry::FILE ? 1 : kind == Entry::FOLDER ? 2 : kind == Entry::WHITEOUT ? 3 : 7;
        content += BytesOf(entry);
        names += items[at].first;
      }
      content += names;
    }
    return content;
  }

  // A file's blocks are contiguous, so each extent can be as large as 1 GiB.
  std::string Extents(int64_t size, ExtendedInode& inode) {
    constexpr uint32_t kWithDevices = 0x20;
    const uint32_t blocks = RoundUp(size, kBlockBytes) / kBlockBytes;
    const uint32_t bits = std::min<uint32_t>(std::bit_width(blocks - 1), 30 - kBlockBits);
    inode.where = kWithDevices | bits;
    std::string extents;
    for (uint32_t block = 0; block < blocks; block += 1U << bits)
      extents += BytesOf(Extent{.block = data_blocks_ + block});
    data_blocks_ += blocks;
    return extents;
  }

  void AppendInode(uint32_t index) {
    const Entry& entry = layer_.entries(index);
    ExtendedInode inode{.number = index,
                        .uid = owner_,
                        .gid = owner_,
                        .mtime_seconds = entry.mtime_seconds(),
                        .mtime_nanos = entry.mtime_nanos(),
                        .links = nodes_[index].links};
    std::string attributes;
    if (entry.opaque()) AppendUserAttribute(attributes, "overlay.opaque", "y");
    // Without it, an overlay lists the whiteouts of a folder that only one layer has.
    if (with_whiteouts_[index]) AppendUserAttribute(attributes, "overlay.origin", "");
    if (!attributes.empty()) inode.attribute_units = (attributes.size() - 12) / 4 + 1;

    DataLayout layout = kInBlocks;
    std::string tail;
    std::string own_blocks;
    mode_t type = S_IFCHR;
    if (entry.kind() == Entry::FILE) {
      type = S_IFREG;
      inode.size = entry.size();
      if (data_follows_) {
        inode.where = data_blocks_;
        data_blocks_ += RoundUp(entry.size(), kBlockBytes) / kBlockBytes;
      } else if (entry.size() > 0) {
        layout = kInExtents;
        tail = Extents(entry.size(), inode);
      }
    } else if (entry.kind() != Entry::WHITEOUT) {
      type = entry.kind() == Entry::FOLDER ? S_IFDIR : S_IFLNK;
      std::string content = type == S_IFDIR ? FolderBlocks(index) : entry.target();
      inode.size = content.size();
      if (sizeof inode + attributes.size() + content.size() < kBlockBytes) {
        layout = kInline;
        tail = std::move(content);
      } else {
        own_blocks = std::move(content);
      }
    }
    constexpr uint16_t kExtended = 1;
    inode.format = kExtended | layout << 1;
    inode.mode = type | entry.mode();

    // An inode and its tail stay within one block. Its own blocks follow it, since the root's number must be small.
    const int64_t size = sizeof inode + attributes.size() + tail.size();
    int64_t offset = RoundUp(std::ssize(image_), kNodeUnit);
    if (offset % kBlockBytes + size > kBlockBytes) offset = RoundUp(offset, kBlockBytes);
    nodes_[index].offset = offset;
    if (!own_blocks.empty()) inode.where = RoundUp(offset + size, kBlockBytes) / kBlockBytes;
    image_.resize(offset);
    image_.append(BytesOf(inode)).append(attributes).append(tail);
    if (own_blocks.empty()) return;
    image_.resize(inode.where * kBlockBytes);
    image_ += own_blocks;
    image_.resize(RoundUp(std::ssize(image_), kBlockBytes));
  }

  const proto::Layer& layer_;
  const uint32_t owner_;
  const bool data_follows_;
  const std::vector<bool> with_whiteouts_ = FoldersWithWhiteouts(layer_);
  std::vector<Node> nodes_;
  std::string image_;
  uint32_t data_blocks_ = 0;
};

}  // namespace

std::string MakeErofsIndex(const proto::Layer& layer, uint32_t owner) {
  return IndexWriter(layer, owner, /*data_follows=*/false).Write();
}

std::string MakeErofsHead(const proto::Layer& layer) { return IndexWriter(layer, 0, /*data_follows=*/true).Write(); }

}  // namespace baton::image
