#include "tools/layerd/file_system.h"

#define FUSE_USE_VERSION 312
#include <fuse3/fuse_lowlevel.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <set>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/image/names.h"

namespace baton::image {
namespace {

constexpr int kThreads = 64;
constexpr double kForeverSeconds = 1e9;
// A read this slow may be why a command timed out, so it counts as failed even if it succeeds.
constexpr absl::Duration kStall = absl::Seconds(5);

struct DataFile {
  std::string digest;
  ChunkTable table;
};

class DataFiles {
 public:
  DataFiles(LocalCache& cache, ChunkFetcher& fetcher) : cache_(cache), fetcher_(fetcher) {}

  // Each lookup makes a new inode, which lasts until the kernel drops it from its cache.
  void Lookup(fuse_req_t request, const std::string& digest) {
    const absl::StatusOr<proto::Layer> layer = ReadLocalManifest(digest);
    if (!layer.ok()) return static_cast<void>(fuse_reply_err(request, ENOENT));
    fuse_entry_param entry{.attr_timeout = kForeverSeconds, .entry_timeout = kForeverSeconds};
    {
      const absl::MutexLock lock(mutex_);
      entry.ino = ++last_inode_;
      files_[entry.ino] = std::make_shared<const DataFile>(digest, ChunkTable(*layer));
    }
    entry.attr = Attributes(entry.ino);
    fuse_reply_entry(request, &entry);
  }

  void Forget(fuse_ino_t inode) {
    const absl::MutexLock lock(mutex_);
    files_.erase(inode);
  }

  struct stat Attributes(fuse_ino_t inode) {
    const std::shared_ptr<const DataFile> file = Find(inode);
    struct stat info{};
    info.st_ino = inode;
    info.st_nlink = 1;
    info.st_mode = inode == FUSE_ROOT_ID ? S_IFDIR | 0500 : S_IFREG | 0400;
    info.st_size = file == nullptr ? 0 : file->table.data_bytes();
    return info;
  }

  void Read(fuse_req_t request, fuse_ino_t inode, int64_t size, int64_t offset) {
    const std::shared_ptr<const DataFile> file = Find(inode);
    if (file == nullptr) return static_cast<void>(fuse_reply_err(request, EBADF));
    Reads::iterator read;
    {
      const absl::MutexLock lock(mutex_);
      read = reads_.emplace(MonotonicNow(), file->digest);
    }
    const absl::StatusOr<std::string> bytes = Gather(file->table, offset, offset + size);
    {
      const absl::MutexLock lock(mutex_);
      reads_.erase(read);
    }
    if (bytes.ok()) return static_cast<void>(fuse_reply_buf(request, bytes->data(), bytes->size()));
    Record(file->digest, bytes.status().message());
    fuse_reply_err(request, EIO);
  }

  void RecordStalls() {
    std::set<std::string> stalled;
    {
      const absl::MutexLock lock(mutex_);
      for (const auto& [started, digest] : reads_) {
        if (MonotonicNow() - started > kStall) stalled.insert(digest);
      }
      // Reads of any layer may be queued behind them.
      if (!stalled.empty() && std::ssize(reads_) >= kThreads) {
        for (const auto& [inode, file] : files_) stalled.insert(file->digest);
      }
    }
    for (const std::string& digest : stalled)
      Record(digest, "the store has not answered for " + absl::FormatDuration(kStall));
  }

 private:
  using Reads = std::multimap<absl::Time, std::string>;

  absl::StatusOr<proto::Layer> ReadLocalManifest(const std::string& digest) const {
    if (!IsDigest(digest)) return absl::NotFoundError("not a layer");
    ASSIGN_OR_RETURN(const std::string stored, ReadFile(cache_.FolderOf(digest, kIndexForm) / "manifest"));
    return DecodeManifest(stored, digest);
  }

  std::shared_ptr<const DataFile> Find(fuse_ino_t inode) {
    const absl::MutexLock lock(mutex_);
    const auto found = files_.find(inode);
    return found == files_.end() ? nullptr : found->second;
  }

  absl::StatusOr<std::string> Gather(const ChunkTable& table, int64_t offset, int64_t end) {
    std::string bytes;
    end = std::min(end, table.data_bytes());
    for (const int64_t size = table.chunk_bytes(); offset < end; offset = (offset / size + 1) * size) {
      ASSIGN_OR_RETURN(const std::shared_ptr<const std::string> chunk, fetcher_.Get(table, offset / size));
      bytes += std::string_view(*chunk).substr(std::min<size_t>(offset % size, chunk->size()), end - offset);
    }
    return bytes;
  }

  // A failure that nobody hears of would be taken for the agent's. Our death is always noticed.
  void Record(const std::string& digest, std::string_view message) const {
    if (!RecordFailure(cache_.scratch(), digest, message).ok()) std::_Exit(kExitFailure);
  }

  LocalCache& cache_;
  ChunkFetcher& fetcher_;
  absl::Mutex mutex_;
  fuse_ino_t last_inode_ ABSL_GUARDED_BY(mutex_) = FUSE_ROOT_ID;
  std::map<fuse_ino_t, std::shared_ptr<const DataFile>> files_ ABSL_GUARDED_BY(mutex_);
  Reads reads_ ABSL_GUARDED_BY(mutex_);  // In progress, by their start.
};

DataFiles& FilesOf(fuse_req_t request) { return *static_cast<DataFiles*>(fuse_req_userdata(request)); }

fuse_lowlevel_ops Operations() {
  fuse_lowlevel_ops operations{};
  operations.lookup = [](fuse_req_t request, fuse_ino_t, const char* name) { FilesOf(request).Lookup(request, name); };
  operations.forget = [](fuse_req_t request, fuse_ino_t inode, uint64_t) {
    FilesOf(request).Forget(inode);
    fuse_reply_none(request);
  };
  operations.getattr = [](fuse_req_t request, fuse_ino_t inode, fuse_file_info*) {
    const struct stat info = FilesOf(request).Attributes(inode);
    fuse_reply_attr(request, &info, kForeverSeconds);
  };
  operations.open = [](fuse_req_t request, fuse_ino_t, fuse_file_info* file) {
    file->direct_io = 1;  // EROFS caches the pages and reads ahead. Doing so here too would double both.
    file->noflush = 1;
    fuse_reply_open(request, file);
  };
  operations.read = [](fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset, fuse_file_info*) {
    FilesOf(request).Read(request, inode, static_cast<int64_t>(size), offset);
  };
  return operations;
}

}  // namespace

absl::Status ServeLayerData(int device, LocalCache& cache, ChunkFetcher& fetcher) {
  DataFiles files(cache, fetcher);
  const fuse_lowlevel_ops operations = Operations();
  char name[] = "baton-layerd";
  char* words[] = {name, nullptr};
  fuse_args arguments{.argc = 1, .argv = words};
  const std::unique_ptr<fuse_session, void (*)(fuse_session*)> session(
      fuse_session_new(&arguments, &operations, sizeof operations, &files), fuse_session_destroy);
  fuse_opt_free_args(&arguments);
  // libfuse takes such a name for a device that is already mounted.
  if (session == nullptr || fuse_session_mount(session.get(), absl::StrCat("/dev/fd/", device).c_str()) != 0)
    return absl::InternalError("cannot start a FUSE session");
  const std::unique_ptr<fuse_loop_config, void (*)(fuse_loop_config*)> loop(fuse_loop_cfg_create(),
                                                                            fuse_loop_cfg_destroy);
  fuse_loop_cfg_set_max_threads(loop.get(), kThreads);
  absl::Notification done;
  std::thread watcher([&] {
    while (!done.WaitForNotificationWithTimeout(absl::Milliseconds(500))) {
      cache.presence().Beat();
      files.RecordStalls();
    }
  });
  std::thread evictor([&] {
    while (!done.WaitForNotificationWithTimeout(absl::Milliseconds(200))) cache.AccountForChunks();
    cache.AccountForChunks();
  });
  const int result = fuse_session_loop_mt(session.get(), loop.get());
  done.Notify();
  watcher.join();
  evictor.join();
  return result == 0 ? absl::OkStatus() : absl::InternalError("the FUSE session failed");
}

}  // namespace baton::image
