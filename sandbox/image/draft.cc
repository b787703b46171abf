#include "sandbox/image/draft.h"

#include <unistd.h>

#include <cerrno>
#include <unordered_map>
#include <utility>

#include "base/status.h"

namespace baton::image {
namespace {

struct TreeLister {
  void ListChildren(const DraftNode& folder, uint32_t parent) {
    std::vector<std::pair<const DraftNode*, uint32_t>> folders;
    for (const auto& [name, node] : folder.children) {
      if (node->left_out) continue;
      const uint32_t index = layer.entries_size();
      Entry& entry = *layer.add_entries();
      const bool is_shared = node->entry.kind() == Entry::FILE && node.use_count() > 1;
      if (const uint32_t first = is_shared ? firsts.emplace(node.get(), index).first->second : index; first != index) {
        entry.set_kind(Entry::HARD_LINK);
        entry.set_same_as(first);
      } else {
        entry = node->entry;
      }
      entry.set_parent(parent);
      entry.set_name(name);
      origins.push_back(node->origin);
      if (entry.kind() == Entry::FOLDER) folders.emplace_back(node.get(), index);
    }
    for (const auto& [node, index] : folders) ListChildren(*node, index);
  }

  std::vector<int64_t>& origins;
  proto::Layer layer;
  std::unordered_map<const DraftNode*, uint32_t> firsts;
};

}  // namespace

Entry MakeEntry(Entry::Kind kind, mode_t mode, timespec mtime, bool open_to_owner) {
  Entry entry;
  entry.set_kind(kind);
  if (kind == Entry::WHITEOUT) return entry;
  if (open_to_owner) mode |= kind == Entry::FOLDER || (mode & 0111) != 0 ? 0700 : 0600;
  entry.set_mode(kind == Entry::SYMLINK ? 0777 : mode & 01777);
  entry.set_mtime_seconds(mtime.tv_sec);
  entry.set_mtime_nanos(std::clamp<int64_t>(mtime.tv_nsec, 0, 999'999'999));
  return entry;
}

proto::Layer ListTree(const DraftNode& root, std::vector<int64_t>& origins) {
  TreeLister lister{origins};
  // An overlay takes its root's attributes from the writable layer.
  *lister.layer.add_entries() = MakeEntry(Entry::FOLDER, 0755, {}, /*open_to_owner=*/true);
  origins.assign(1, 0);
  lister.ListChildren(root, 0);
  return std::move(lister.layer);
}

absl::Status DraftBudget::AddEntry(std::string_view name, std::string_view target) {
  if (std::ssize(name) > kMaxNameBytes) return BadInput("a name is longer than ", kMaxNameBytes, " bytes");
  if (std::ssize(target) > kMaxPathBytes) return BadInput("a link's target is longer than ", kMaxPathBytes, " bytes");
  if (++entries_ > kMaxEntries) return BadInput("a layer has at most ", kMaxEntries, " entries");
  text_bytes_ += std::ssize(name) + std::ssize(target);
  if (text_bytes_ > kMaxTextBytes) return BadInput("a layer has at most ", kMaxTextBytes >> 20, " MiB of names");
  return absl::OkStatus();
}

absl::Status DraftBudget::AddContent(int64_t bytes) {
  if (bytes < 0 || bytes > max_bytes_ - bytes_)
    return BadInput("the layer's files exceed its limit of ", max_bytes_, " bytes");
  bytes_ += bytes;
  return absl::OkStatus();
}

absl::Status CheckPathSize(int64_t depth, int64_t path_bytes) {
  if (depth > kMaxDepth) return BadInput("the path is more than ", kMaxDepth, " folders deep");
  if (path_bytes > kMaxPathBytes) return BadInput("the path is longer than ", kMaxPathBytes, " bytes");
  return absl::OkStatus();
}

absl::Status ReadAt(int fd, int64_t offset, std::span<char> buffer) {
  while (!buffer.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::pread(fd, buffer.data(), buffer.size(), offset));
    if (count < 0) return ErrnoError("cannot read");
    if (count == 0) return absl::OutOfRangeError("it shrank while it was being read");
    buffer = buffer.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status WriteSparselyAt(int fd, int64_t offset, std::string_view bytes) {
  if (bytes.empty() || (bytes[0] == '\0' && bytes.substr(1) == bytes.substr(0, bytes.size() - 1)))
    return absl::OkStatus();
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::pwrite(fd, bytes.data(), bytes.size(), offset));
    if (count < 0) return ErrnoError("cannot write");
    bytes.remove_prefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

}  // namespace baton::image
