#include "sandbox/image/archive_reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "sandbox/image/decompressor.h"

namespace baton::image {
namespace {

constexpr std::string_view kWhiteoutPrefix = ".wh.";
constexpr std::string_view kReservedPrefix = ".wh..wh.";
constexpr std::string_view kOpaqueMarker = ".wh..wh..opq";

using PathParts = std::vector<std::string_view>;

absl::StatusOr<PathParts> SplitArchivePath(std::string_view path) {
  PathParts parts;
  int64_t bytes = -1;
  for (const std::string_view part : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if (part == "..") return BadInput("a path with \"..\" could leave the layer");
    if (part == ".") continue;
    parts.push_back(part);
    RETURN_IF_ERROR(CheckPathSize(std::ssize(parts), bytes += 1 + std::ssize(part)));
  }
  return parts;
}

std::string_view OrEmpty(const char* text) { return text == nullptr ? "" : text; }

class ArchiveReader {
 public:
  ArchiveReader(const ByteSource& source, int spool, int64_t max_bytes)
      : input_(source),
        spool_(spool),
        budget_(max_bytes),
        // Headers and padding, which a bomb can also be made of.
        input_left_(max_bytes + std::min(max_bytes, kMaxEntries * kBlockBytes)) {}

  absl::StatusOr<Draft> Read() {
    archive_read_support_format_tar(archive_.get());
    archive_read_support_format_empty(archive_.get());  // Some builders write a layer with no changes as no bytes.
    if (archive_read_open(archive_.get(), this, nullptr, &ArchiveReader::Supply, nullptr) != ARCHIVE_OK)
      return Failure("not a tar archive, plain or with gzip or zstd");
    std::string place = "its first entry";
    while (true) {
      archive_entry* header = nullptr;
      const int result = archive_read_next_header(archive_.get(), &header);
      if (result == ARCHIVE_EOF) break;
      // The usual warning is of a name that the C locale cannot hold. Its bytes are kept.
      if (result != ARCHIVE_OK && result != ARCHIVE_WARN) return Failure("cannot read " + place);
      const std::string path(OrEmpty(archive_entry_pathname(header)));
      const std::string quoted = absl::StrCat("\"", path.substr(0, 200), "\"");
      const absl::Status added = Add(path, header);
      RETURN_IF_ERROR(input_status_);
      RETURN_IF_ERROR(WithContext(added, "the entry " + quoted));
      place = "the entry after " + quoted;
    }
    while (Fill() > 0) continue;
    RETURN_IF_ERROR(input_status_);
    if (::ftruncate(spool_, spooled_) != 0) return ErrnoError("cannot write to the scratch folder");
    std::vector<int64_t> origins;
    Draft draft{ListTree(root_, origins)};
    draft.read = [spool = spool_, origins = std::move(origins)](uint32_t index, int64_t offset,
                                                                std::span<char> buffer) {
      return ReadAt(spool, origins[index] + offset, buffer);
    };
    return draft;
  }

 private:
  static la_ssize_t Supply(archive* /*archive*/, void* self, const void** bytes) {
    ArchiveReader& reader = *static_cast<ArchiveReader*>(self);
    *bytes = reader.buffer_.data();
    return reader.Fill();
  }

  ssize_t Fill() {
    if (!input_status_.ok()) return -1;
    const absl::StatusOr<size_t> count = input_.Read(buffer_);
    input_status_ = count.status();
    input_left_ -= count.value_or(0);
    if (input_left_ < 0) input_status_ = BadInput("the archive is larger than a layer may be");
    return input_status_.ok() ? static_cast<ssize_t>(*count) : -1;
  }

  absl::Status Failure(std::string_view what) {
    return input_status_.ok() ? BadInput(what, ": ", OrEmpty(archive_error_string(archive_.get()))) : input_status_;
  }

  // Takes the place of whatever else was there, and so hides what that hid.
  static void MakeFolder(std::shared_ptr<DraftNode>& node) {
    if (node != nullptr && node->entry.kind() == Entry::FOLDER && !node->left_out) return;
    const bool replaces = node != nullptr;
    node = std::make_shared<DraftNode>(MakeEntry(Entry::FOLDER, 0755, {}, /*open_to_owner=*/true));
    node->entry.set_opaque(replaces);
  }

  absl::StatusOr<DraftNode*> MakeParents(const PathParts& parts) {
    DraftNode* folder = &root_;
    for (const std::string_view name : std::span(parts).first(parts.size() - 1)) {
      std::shared_ptr<DraftNode>& node = folder->children[std::string(name)];
      if (node == nullptr) {
        RETURN_IF_ERROR(budget_.AddEntry(name, ""));
      } else if (const Entry::Kind kind = node->entry.kind(); kind == Entry::SYMLINK || kind == Entry::FILE) {
        return BadInput("its path leads through \"", name, kind == Entry::FILE ? "\", a file" : "\", a link");
      }
      MakeFolder(node);
      folder = node.get();
    }
    return folder;
  }

  absl::StatusOr<std::shared_ptr<DraftNode>> FindLinked(std::string_view path) {
    ASSIGN_OR_RETURN(const PathParts parts, SplitArchivePath(path));
    std::shared_ptr<DraftNode> node;
    const DraftNode* folder = &root_;
    for (const std::string_view name : parts) {
      const auto found = folder->children.find(name);
      node = found == folder->children.end() ? nullptr : found->second;
      if (node == nullptr) break;
      folder = node.get();
    }
    if (node == nullptr || node->entry.kind() == Entry::FOLDER || node->entry.kind() == Entry::WHITEOUT)
      return BadInput("it is a hard link to \"", path.substr(0, 200), "\", which is not an earlier file of the layer");
    RETURN_IF_ERROR(budget_.AddEntry("", node->entry.target()));
    return node;
  }

  absl::Status Spool(DraftNode& file, int64_t size) {
    RETURN_IF_ERROR(budget_.AddContent(size));
    file.entry.set_size(size);
    file.origin = std::exchange(spooled_, spooled_ + size);
    while (true) {
      const void* bytes = nullptr;
      size_t count = 0;
      la_int64_t offset = 0;
      const int result = archive_read_data_block(archive_.get(), &bytes, &count, &offset);
      if (result == ARCHIVE_EOF) return absl::OkStatus();
      if (result != ARCHIVE_OK) return Failure("cannot read its content");
      if (offset < 0 || offset > size || std::cmp_greater(count, size - offset))
        return BadInput("its content lies beyond its size");
      RETURN_IF_ERROR(
          WithContext(WriteSparselyAt(spool_, file.origin + offset, {static_cast<const char*>(bytes), count}),
                      "the scratch folder"));
    }
  }

  absl::Status Add(std::string_view path, archive_entry* header) {
    ASSIGN_OR_RETURN(const PathParts parts, SplitArchivePath(path));
    const std::string_view target = OrEmpty(archive_entry_symlink(header));
    RETURN_IF_ERROR(budget_.AddEntry(parts.empty() ? "" : parts.back(), target));
    const mode_t type = archive_entry_filetype(header);
    if (parts.empty()) return type == AE_IFDIR ? absl::OkStatus() : BadInput("the root must be a folder");
    const std::string_view name = parts.back();
    // AUFS keeps its own files under such names.
    if (name != kOpaqueMarker &&
        std::ranges::any_of(parts, [](auto part) { return part.starts_with(kReservedPrefix); }))
      return absl::OkStatus();
    ASSIGN_OR_RETURN(DraftNode* const folder, MakeParents(parts));
    if (name.starts_with(kWhiteoutPrefix)) return AddWhiteout(*folder, name);

    const auto make = [&](Entry::Kind kind) {
      const timespec mtime{archive_entry_mtime(header), archive_entry_mtime_nsec(header)};
      return MakeEntry(kind, archive_entry_perm(header), mtime, /*open_to_owner=*/true);
    };
    std::shared_ptr<DraftNode> node;
    if (const char* linked = archive_entry_hardlink(header); linked != nullptr) {
      ASSIGN_OR_RETURN(node, FindLinked(linked));
    } else if (type == AE_IFDIR) {
      node = std::move(folder->children[std::string(name)]);
      MakeFolder(node);
      const bool opaque = node->entry.opaque();
      node->entry = make(Entry::FOLDER);
      node->entry.set_opaque(opaque);
    } else if (type == AE_IFLNK) {
      if (target.empty()) return BadInput("it is a link to nothing");
      node = std::make_shared<DraftNode>(make(Entry::SYMLINK));
      node->entry.set_target(target);
    } else {
      node = std::make_shared<DraftNode>(make(Entry::FILE), /*left_out=*/type != AE_IFREG);
      if (type == AE_IFREG) RETURN_IF_ERROR(Spool(*node, archive_entry_size(header)));
    }
    folder->children[std::string(name)] = std::move(node);
    return absl::OkStatus();
  }

  // A whiteout hides lower layers only, never an entry of its own layer.
  static absl::Status AddWhiteout(DraftNode& folder, std::string_view marker) {
    if (marker == kOpaqueMarker) {
      folder.entry.set_opaque(true);
      return absl::OkStatus();
    }
    const std::string name(marker.substr(kWhiteoutPrefix.size()));
    if (name.empty() || name == "." || name == "..") return BadInput("it is a whiteout of no file");
    std::shared_ptr<DraftNode>& node = folder.children[name];
    if (node == nullptr || node->left_out) node = std::make_shared<DraftNode>(MakeEntry(Entry::WHITEOUT, 0, {}, false));
    if (node->entry.kind() == Entry::FOLDER) node->entry.set_opaque(true);
    return absl::OkStatus();
  }

  Decompressor input_;
  const int spool_;
  DraftBudget budget_;
  int64_t input_left_;
  absl::Status input_status_;
  std::vector<char> buffer_ = std::vector<char>(1 << 18);
  int64_t spooled_ = 0;
  DraftNode root_;
  const std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
};

}  // namespace

absl::StatusOr<Draft> ReadArchive(const ByteSource& source, int spool, int64_t max_bytes) {
  return ArchiveReader(source, spool, max_bytes).Read();
}

}  // namespace baton::image
