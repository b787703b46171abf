// Reads the ext4 of a machine's data disk, which is whatever the machine's root has made of it.
//
// It knows only the features that the disk is made with: blocks of 4,096 bytes, inodes of 256, extents, and 32-bit
// group descriptors. The format is that of Linux's Documentation/filesystems/ext4.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/unique_fd.h"

namespace baton::vm {

// Nothing on the disk is an error: what makes no sense reads as absent or as zeros. All of a reader's calls together
// list a bounded number of names, and make a bounded number of reads beyond those of the content that is asked for. Not
// thread-safe.
class Ext4 {
 public:
  static constexpr uint32_t kRoot = 2;

  struct Inode {
    // With no type if it is absent, and as a FIFO if its blocks are not in extents. The access time holds the inode's
    // generation in its place, and every owner is 0.
    struct stat info{};
    std::string bytes;
  };

  static constexpr int64_t kDefaultMaxReads = 8'000'000;
  explicit Ext4(UniqueFd disk, int64_t max_reads = kDefaultMaxReads);

  Inode Find(uint32_t number);
  // Without "." and "..".
  std::map<std::string, uint32_t> List(const Inode& folder);
  // Of a file or a link.
  void Read(const Inode& inode, int64_t offset, std::span<char> buffer);
  bool HasUserAttribute(const Inode& inode, std::string_view name, std::string_view value);

  // Whether a bound has been met, after which everything is absent.
  bool is_exhausted() const { return reads_left_ < 0; }
  // The first failure of the host's disk.
  const absl::Status& status() const { return status_; }

 private:
  struct Extent {
    int64_t first;  // Of the file, in blocks.
    int64_t count;
    int64_t start;  // On the disk.
  };

  std::string ReadMetadata(int64_t offset, int64_t size);
  void ReadDisk(int64_t offset, std::span<char> buffer);
  // Those that hold data and may touch the file's blocks from `first` to `last`.
  void ForEachExtent(std::string_view node, int depth_left, int64_t first, int64_t last,
                     absl::FunctionRef<void(const Extent&)> visit);

  const UniqueFd disk_;
  int64_t reads_left_;
  int64_t name_bytes_left_ = 64 << 20;
  uint32_t inodes_per_group_ = 0;
  absl::Status status_;
};

}  // namespace baton::vm
