#include "sandbox/vm/disk_layer.h"

#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "base/status.h"
#include "sandbox/vm/ext4.h"

namespace baton::vm {
namespace {

using image::DraftNode;
using image::Entry;
using sandbox::LayerFolder;

Ext4::Inode FindUpperFolder(Ext4& disk) { return disk.Find(disk.List(disk.Find(Ext4::kRoot))["upper"]); }

bool IsOpaqueFolder(Ext4& disk, const Ext4::Inode& folder) {
  return disk.HasUserAttribute(folder, "overlay.opaque", "y");
}

std::string ReadWhole(Ext4& disk, const Ext4::Inode& inode, int64_t size) {
  std::string bytes(size, '\0');
  disk.Read(inode, 0, bytes);
  if (S_ISLNK(inode.info.st_mode)) std::ranges::replace(bytes, '\0', '?');  // No real link has one.
  return bytes;
}

class DiskFolder final : public LayerFolder {
 public:
  DiskFolder(std::shared_ptr<Ext4> disk, Ext4::Inode inode) : disk_(std::move(disk)), inode_(std::move(inode)) {}

  absl::StatusOr<std::vector<std::string>> List() override {
    children_ = disk_->List(inode_);
    RETURN_IF_ERROR(disk_->status());
    const auto names = children_ | std::views::keys;
    return std::vector<std::string>(names.begin(), names.end());
  }

  std::optional<struct stat> Describe(const std::string& name) override {
    // After a failure of the host's disk, it must reach a call that can report it.
    struct stat info = disk_->Find(children_[name]).info;
    if (!disk_->status().ok()) info.st_mode = S_IFDIR;
    return info.st_mode == 0 ? std::nullopt : std::optional(info);
  }

  absl::StatusOr<std::unique_ptr<LayerFolder>> Open(const std::string& name) override {
    return std::make_unique<DiskFolder>(disk_, disk_->Find(children_[name]));
  }

  absl::StatusOr<std::string> Read(const std::string& name, const struct stat& info) override {
    std::string bytes = ReadWhole(*disk_, disk_->Find(children_[name]), info.st_size);
    RETURN_IF_ERROR(disk_->status());
    return bytes;
  }

  bool IsOpaque() override { return IsOpaqueFolder(*disk_, inode_); }

 private:
  const std::shared_ptr<Ext4> disk_;
  const Ext4::Inode inode_;
  std::map<std::string, uint32_t> children_;
};

class DiskDrafter {
 public:
  DiskDrafter(Ext4& disk, int64_t max_bytes) : disk_(disk), budget_(max_bytes) {}

  absl::Status AddChildren(const Ext4::Inode& folder, int depth, int64_t path_bytes, DraftNode& node) {
    for (const auto& [name, number] : disk_.List(folder)) {
      const Ext4::Inode inode = disk_.Find(number);
      if (inode.info.st_mode == 0) continue;
      RETURN_IF_ERROR(image::CheckPathSize(depth + 1, path_bytes + std::ssize(name)));
      ASSIGN_OR_RETURN(const std::shared_ptr<DraftNode> child, Describe(name, inode));
      node.children[name] = child;
      if (S_ISDIR(inode.info.st_mode))
        RETURN_IF_ERROR(AddChildren(inode, depth + 1, path_bytes + std::ssize(name) + 1, *child));
    }
    return disk_.is_exhausted() ? BadInput("the machine's disk has too many files for a layer") : disk_.status();
  }

 private:
  absl::StatusOr<std::shared_ptr<DraftNode>> Describe(const std::string& name, const Ext4::Inode& inode) {
    const struct stat& info = inode.info;
    const std::string target = S_ISLNK(info.st_mode) ? ReadWhole(disk_, inode, info.st_size) : "";
    RETURN_IF_ERROR(budget_.AddEntry(name, target));
    const bool is_file = S_ISREG(info.st_mode);
    if (is_file && files_.contains(info.st_ino)) return files_[info.st_ino];
    // Any special file hides what lies below it, as a whiteout does.
    const Entry::Kind kind = is_file                 ? Entry::FILE
                             : S_ISDIR(info.st_mode) ? Entry::FOLDER
                             : S_ISLNK(info.st_mode) ? Entry::SYMLINK
                                                     : Entry::WHITEOUT;
    auto node =
        std::make_shared<DraftNode>(image::MakeEntry(kind, info.st_mode, info.st_mtim, /*open_to_owner=*/false));
    node->origin = static_cast<int64_t>(info.st_ino);
    node->entry.set_target(target);
    node->entry.set_opaque(kind == Entry::FOLDER && IsOpaqueFolder(disk_, inode));
    if (!is_file) return node;
    RETURN_IF_ERROR(budget_.AddContent(info.st_size));
    node->entry.set_size(info.st_size);
    return files_[info.st_ino] = node;
  }

  Ext4& disk_;
  image::DraftBudget budget_;
  std::map<ino_t, std::shared_ptr<DraftNode>> files_;
};

}  // namespace

std::unique_ptr<LayerFolder> OpenDiskLayer(UniqueFd disk) {
  const auto reader = std::make_shared<Ext4>(std::move(disk));
  return std::make_unique<DiskFolder>(reader, FindUpperFolder(*reader));
}

absl::StatusOr<image::Draft> DraftDiskLayer(UniqueFd disk, int64_t max_bytes) {
  const auto reader = std::make_shared<Ext4>(std::move(disk));
  DraftNode root;
  RETURN_IF_ERROR(DiskDrafter(*reader, max_bytes).AddChildren(FindUpperFolder(*reader), 0, 0, root));
  std::vector<int64_t> inodes;
  image::Draft draft{image::ListTree(root, inodes)};
  draft.read = [reader, inodes = std::move(inodes)](uint32_t index, int64_t offset, std::span<char> buffer) {
    reader->Read(reader->Find(inodes[index]), offset, buffer);
    return reader->status();
  };
  return draft;
}

}  // namespace baton::vm
