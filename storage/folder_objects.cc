#include "storage/folder_objects.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <set>
#include <utility>

#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton {
namespace {

absl::Status AsUnavailable(const absl::Status& status) {
  return status.ok() ? status : absl::UnavailableError(status.message());
}

class FolderObjects final : public ObjectStore {
 public:
  explicit FolderObjects(fs::path root) : root_(std::move(root)) {}

  absl::Status Put(const std::string& key, std::string_view bytes) override {
    return AsUnavailable(WriteFileAtomically(root_ / key, bytes));
  }

  absl::Status Mark(const std::string& key) override {
    const fs::path path = root_ / key;
    ::mkdir(path.parent_path().c_str(), 0777);
    const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
    if (file.valid() && ::futimens(file.get(), nullptr) == 0) return absl::OkStatus();
    // Another user's mark can be replaced, though not touched.
    return errno == EACCES ? Put(key, "") : AsUnavailable(ErrnoError("cannot write " + path.string()));
  }

  void Unmark(const std::string& key) override { Delete(key).IgnoreError(); }

  absl::StatusOr<std::string> Get(const std::string& key, int64_t offset, int64_t max_bytes) override {
    const fs::path path = root_ / key;
    const auto failure = [&] {
      const bool is_missing = errno == ENOENT;
      const absl::Status status = ErrnoError("cannot read " + path.string());
      return is_missing && !HasVanished(path.parent_path()) ? status : AsUnavailable(status);
    };
    const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat info{};
    if (!file.valid() || ::fstat(file.get(), &info) != 0) return failure();
    std::string bytes(std::clamp<int64_t>(info.st_size - offset, 0, max_bytes), '\0');
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count = TEMP_FAILURE_RETRY(::pread(file.get(), &bytes[done], bytes.size() - done, offset + done));
      if (count < 0) return failure();
      if (count == 0) bytes.resize(done);
      done += count;
    }
    const std::scoped_lock lock(mutex_);
    folders_read_.insert(path.parent_path());
    return bytes;
  }

  absl::StatusOr<std::vector<ListedObject>> List(const std::string& folder) override {
    std::vector<ListedObject> objects;
    std::error_code error;
    for (fs::directory_iterator entry(root_ / folder, error), end; !error && entry != end; entry.increment(error)) {
      struct stat info{};
      if (::stat(entry->path().c_str(), &info) != 0 && errno != ENOENT)
        return AsUnavailable(ErrnoError("cannot examine " + entry->path().string()));
      if (S_ISREG(info.st_mode))
        objects.push_back({entry->path().filename(), info.st_size, absl::TimeFromTimespec(info.st_mtim)});
    }
    if (!error || (error == std::errc::no_such_file_or_directory && objects.empty())) return objects;
    return absl::UnavailableError(absl::StrCat("cannot list ", (root_ / folder).string(), ": ", error.message()));
  }

  absl::Status Delete(const std::string& key) override {
    const fs::path path = root_ / key;
    if (::unlink(path.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
    return AsUnavailable(ErrnoError("cannot delete " + path.string()));
  }

 private:
  // Only objects are ever deleted, so a folder that has gone was on a file system that is no longer mounted.
  bool HasVanished(const fs::path& folder) {
    if (std::error_code ignored; fs::is_directory(folder, ignored)) return false;
    const std::scoped_lock lock(mutex_);
    return folders_read_.contains(folder);
  }

  const fs::path root_;
  std::mutex mutex_;
  std::set<fs::path> folders_read_;
};

}  // namespace

std::unique_ptr<ObjectStore> OpenFolderObjects(const fs::path& folder) {
  return std::make_unique<FolderObjects>(folder);
}

}  // namespace baton
