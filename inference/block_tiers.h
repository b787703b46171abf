// Byte strings under content keys, in host memory and on disk. Any of them may vanish: it is a cache. Free of tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"

namespace baton {

using BlockKey = std::string;  // 32 hexadecimal digits.

// Not thread-safe, but processes may share a folder. Each then keeps to the limit what it has seen there.
class BlockTiers {
 public:
  // A limit of 0 leaves that tier out. Blocks that are in `folder` already count toward its limit.
  BlockTiers(int64_t host_bytes, int64_t disk_bytes, std::filesystem::path folder);

  // Empty if no tier has it intact. A damaged file is removed.
  std::optional<std::string> Get(const BlockKey& key);

  // Whether Put would have nothing to do. It counts as a use.
  bool Touch(const BlockKey& key);

  // Makes room by dropping the least recently used blocks. A disk that fails or is nearly full is passed over, with one
  // warning. Nothing is synced: the checksum finds what a power cut leaves.
  void Put(const BlockKey& key, const std::string& content);

  void Drop(const BlockKey& key);

  // Drops what this object has put, when nobody will ask for it again.
  void DropOwn();

 private:
  class Tier {
   public:
    struct Entry {
      std::string name;
      int64_t bytes = 0;
      bool own = false;
      std::string content;  // In the host tier.
    };

    explicit Tier(int64_t limit) : limit_(limit) {}

    bool enabled() const { return limit_ > 0; }
    Entry* Use(const std::string& name);

    // These two return the entries that have left.
    std::list<Entry> Add(Entry entry);
    std::list<Entry> RemoveOwn();
    void Remove(const std::string& name);

   private:
    void MoveOut(std::list<Entry>::iterator entry, std::list<Entry>& gone);

    int64_t limit_;
    int64_t bytes_ = 0;
    std::list<Entry> entries_;  // Least recently used first.
    absl::flat_hash_map<std::string, std::list<Entry>::iterator> places_;
  };

  void ScanFolder();
  std::optional<std::string> ReadBlock(const std::string& name);
  absl::Status WriteBlock(const std::string& name, const std::string& content) const;
  void Delete(const std::list<Tier::Entry>& files) const;

  Tier host_;
  Tier disk_;  // By file name.
  std::filesystem::path folder_;
  bool warned_ = false;
};

}  // namespace baton
