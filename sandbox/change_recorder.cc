#include "sandbox/change_recorder.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton::sandbox {
namespace {

using proto::FileChange;

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kAllPathBytes = LayerFolder::kMaxNameBytes;
// Past this many inline bytes in one result, only files smaller than kTinyBytes stay inline.
constexpr int64_t kAllInlineBytes = 32 << 20;
constexpr int64_t kTinyBytes = 512;
constexpr int kMaxUnrecordedPaths = 16;
// File times advance in ticks of the kernel's clock, which are at most 10 ms.
constexpr absl::Duration kTimeResolution = absl::Milliseconds(20);

// A file is read whole, so large ones take turns across all sandboxes.
constexpr int64_t kLargeFileBytes = 8 << 20;
constinit absl::Mutex large_file_turn(absl::kConstInit);

// Saturates, since the agent can set any time.
int64_t Nanos(const timespec& time) { return absl::ToInt64Nanoseconds(absl::DurationFromTimespec(time)); }

// The protocol reads 0 as "the default", so a file with no permissions keeps its type bits.
uint32_t Mode(const struct stat& info) {
  return (info.st_mode & ALLPERMS) != 0 ? info.st_mode & ALLPERMS : info.st_mode;
}

bool IsWhiteout(const struct stat& info) { return S_ISCHR(info.st_mode) && info.st_rdev == 0; }

// One pass over the layer, which brings the entries up to date and notes how.
class Scanner {
 public:
  // Without `blobs`, changes are not collected.
  Scanner(int64_t capacity_bytes, const BlobStore* blobs) : bytes_left_(capacity_bytes), blobs_(blobs) {}

  absl::Status VisitChildren(LayerFolder& folder, const std::string& path, int depth, LayerEntry& parent) {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, folder.List());
    std::map<std::string, LayerEntry> gone = std::exchange(parent.children, {});
    for (const std::string& name : names) {
      const std::string child = absl::StrCat(path, "/", name);
      const std::optional<struct stat> info = folder.Describe(name);
      if (!info) continue;
      path_bytes_left_ -= std::ssize(child);
      if (path_bytes_left_ < 0) {
        NoteUnrecorded(child);
        break;
      }
      auto known = gone.extract(name);
      Place place{folder, name, child, depth + 1, *info, known.empty()};
      LayerEntry& entry = parent.children[name] = known ? std::move(known.mapped()) : LayerEntry();
      RETURN_IF_ERROR(Visit(place, entry));
    }
    for (auto& [name, entry] : gone) Delete(absl::StrCat(path, "/", name), entry);
    return absl::OkStatus();
  }

  // Deletions go first, so that the replay needs no more room than the tree does.
  void MoveTo(proto::ExecResult& result) {
    for (std::string& path : deleted_) {
      FileChange& change = *result.add_changes();
      change.set_kind(FileChange::DELETED);
      change.set_path(std::move(path));
    }
    for (FileChange& change : written_) *result.add_changes() = std::move(change);
    for (std::string& path : unrecorded_) result.add_unrecorded_paths(std::move(path));
  }

 private:
  struct Place {
    LayerFolder& folder;
    const std::string& name;
    const std::string& path;
    int depth;
    const struct stat& info;
    bool is_new;  // The last scan did not see it, so it may be covering something of the image's.
  };

  absl::Status Visit(const Place& place, LayerEntry& entry) {
    const mode_t type = place.info.st_mode & S_IFMT;
    if (place.depth <= kMaxRecordedDepth && place.path.size() <= kMaxRecordedPathBytes) {
      if (type == S_IFDIR) return VisitFolder(place, entry);
      if ((type == S_IFREG || type == S_IFLNK) && Reserve(place.info)) return VisitFile(place, entry);
    }
    const bool was_present = place.is_new || entry.kind != FileChange::DELETED;
    if (was_present && !IsWhiteout(place.info)) NoteUnrecorded(place.path);
    if (was_present) deleted_.push_back(place.path);
    entry = {};
    return absl::OkStatus();
  }

  absl::Status VisitFolder(const Place& place, LayerEntry& entry) {
    ASSIGN_OR_RETURN(const std::unique_ptr<LayerFolder> folder, place.folder.Open(place.name));
    if (folder == nullptr) return absl::OkStatus();
    const bool opaque = folder->IsOpaque();
    if (opaque && place.is_new) deleted_.push_back(place.path);
    if (entry.kind != FileChange::FOLDER || (opaque && !entry.opaque)) Delete(place.path, entry);
    if (entry.kind != FileChange::FOLDER || entry.mode != Mode(place.info)) {
      entry.kind = FileChange::FOLDER;
      entry.mode = Mode(place.info);
      Write(place.path, entry);
    }
    entry.opaque = opaque;
    return VisitChildren(*folder, place.path, place.depth, entry);
  }

  absl::Status VisitFile(const Place& place, LayerEntry& entry) {
    const struct stat& info = place.info;
    LayerEntry now{.kind = S_ISLNK(info.st_mode) ? FileChange::SYMLINK : FileChange::FILE,
                   .mode = Mode(info),
                   .mtime_nanos = Nanos(info.st_mtim) == 0 ? 1 : Nanos(info.st_mtim),
                   .size = info.st_size,
                   .stamp = {info.st_ino, Nanos(info.st_ctim), Nanos(info.st_atim)}};
    if (entry.settled && entry.stamp == now.stamp) return absl::OkStatus();
    now.settled = std::max(now.stamp.ctime_nanos, now.stamp.atime_nanos) < settled_before_;

    const absl::MutexLockMaybe turn(now.size > kLargeFileBytes ? &large_file_turn : nullptr);
    ASSIGN_OR_RETURN(std::string content, place.folder.Read(place.name, info));
    now.digest = Sha256Hex(content);
    if (entry.kind != now.kind || Pages(now.size) < Pages(entry.size)) Delete(place.path, entry);
    const bool changed = entry.digest != now.digest || entry.mode != now.mode || entry.mtime_nanos != now.mtime_nanos;
    entry = std::move(now);
    if (!changed || blobs_ == nullptr) return absl::OkStatus();

    FileChange& change = Write(place.path, entry);
    const bool small = entry.size <= std::max(kTinyBytes, std::min(kMaxInlineBytes, inline_bytes_left_));
    if (small || entry.kind == FileChange::SYMLINK) {
      inline_bytes_left_ -= entry.size;
      change.set_content(std::move(content));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(*change.mutable_blob(), blobs_->Put(content));
    return absl::OkStatus();
  }

  static int64_t Pages(int64_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes; }

  bool Reserve(const struct stat& info) {
    if (info.st_size > kMaxRecordedFileBytes) return false;
    constexpr int64_t kShortLinkBytes = 128;  // Tmpfs keeps these in the inode.
    const int64_t bytes =
        S_ISLNK(info.st_mode) && info.st_size < kShortLinkBytes ? 0 : Pages(info.st_size) * kPageBytes;
    if (bytes > bytes_left_) return false;
    bytes_left_ -= bytes;
    return true;
  }

  void Delete(const std::string& path, LayerEntry& entry) {
    if (entry.kind != FileChange::DELETED) deleted_.push_back(path);
    entry = {};
  }

  FileChange& Write(const std::string& path, const LayerEntry& entry) {
    FileChange& change = written_.emplace_back();
    change.set_path(path);
    change.set_kind(entry.kind);
    change.set_mode(entry.mode);
    change.set_mtime_nanos(entry.mtime_nanos);
    return change;
  }

  void NoteUnrecorded(const std::string& path) {
    if (unrecorded_.size() < kMaxUnrecordedPaths) unrecorded_.push_back(path);
  }

  int64_t bytes_left_;
  int64_t path_bytes_left_ = kAllPathBytes;
  int64_t inline_bytes_left_ = kAllInlineBytes;
  const int64_t settled_before_ = absl::ToUnixNanos(absl::Now() - kTimeResolution);
  const BlobStore* blobs_;
  std::vector<std::string> deleted_;
  std::vector<FileChange> written_;
  std::vector<std::string> unrecorded_;
};

void SaveChildren(const LayerEntry& folder, uint32_t depth, proto::LayerBaseline& baseline) {
  for (const auto& [name, entry] : folder.children) {
    proto::LayerBaseline::Entry& saved = *baseline.add_entries();
    saved.set_depth(depth);
    saved.set_name(name);
    saved.set_kind(entry.kind);
    saved.set_mode(entry.mode);
    saved.set_mtime_nanos(entry.mtime_nanos);
    saved.set_size(entry.size);
    saved.set_digest(entry.digest);
    saved.set_opaque(entry.opaque);
    SaveChildren(entry, depth + 1, baseline);
  }
}

}  // namespace

proto::LayerBaseline ChangeRecorder::Save() const {
  proto::LayerBaseline baseline;
  SaveChildren(root_, 0, baseline);
  return baseline;
}

void ChangeRecorder::Restore(const proto::LayerBaseline& baseline) {
  std::vector<LayerEntry*> ancestors = {&root_};
  for (const proto::LayerBaseline::Entry& saved : baseline.entries()) {
    ancestors.resize(std::min<size_t>(ancestors.size(), size_t{saved.depth()} + 1));
    LayerEntry& entry = ancestors.back()->children[saved.name()];
    entry = {.kind = static_cast<FileChange::Kind>(saved.kind()),
             .mode = saved.mode(),
             .mtime_nanos = saved.mtime_nanos(),
             .size = saved.size(),
             .digest = saved.digest(),
             .opaque = saved.opaque()};
    ancestors.push_back(&entry);
  }
}

absl::Status ChangeRecorder::Scan(LayerFolder& layer, proto::ExecResult* result) {
  Scanner scanner(capacity_bytes_, result == nullptr ? nullptr : &blobs_);
  RETURN_IF_ERROR(scanner.VisitChildren(layer, "", 0, root_));
  if (result != nullptr) scanner.MoveTo(*result);
  return absl::OkStatus();
}

}  // namespace baton::sandbox
