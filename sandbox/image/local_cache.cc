#include "sandbox/image/local_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/image/manifest.h"
#include "sandbox/image/scratch.h"

namespace baton::image {
namespace {

constexpr absl::Duration kOrphanLifetime = absl::Hours(7 * 24);

// Unlocks by hand, since a child between fork and exec shares the lock.
class FileLock {
 public:
  explicit FileLock(const fs::path& path) : file_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
    if (!file_.valid() || TEMP_FAILURE_RETRY(::flock(file_.get(), LOCK_EX)) != 0)
      status_ = ErrnoError("cannot lock " + path.string());
  }
  ~FileLock() { ::flock(file_.get(), LOCK_UN); }

  int fd() const { return file_.get(); }
  const absl::Status& status() const { return status_; }

 private:
  const UniqueFd file_;
  absl::Status status_;
};

bool Touch(const fs::path& path) { return ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0; }

absl::Status WriteUnsynced(const fs::path& path, std::string_view bytes) {
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file.valid()) return ErrnoError("cannot create " + path.string());
  return WithContext(WriteAll(file.get(), bytes), path.string());
}

// Of a name from OwnName: its subject and its process.
std::pair<std::string, std::string> SplitOwnName(const std::string& name) { return absl::StrSplit(name, '@'); }

// The forms that sandboxes may be using. Removes the other pins.
std::set<std::string> ReadPins(const fs::path& scratch, std::set<std::string>& abandoned) {
  std::set<std::string> pinned;
  std::map<std::string, bool> alive;
  for (const std::string& name : NamesIn(scratch / "pins")) {
    const auto [form, process] = SplitOwnName(name);
    if (!alive.contains(process)) alive[process] = IsAlive(scratch, process);
    // A mount keeps its own files open, so only a tree is harmed by deletion.
    const bool is_tree = form.ends_with(kTreeForm);
    if (alive[process] || (is_tree && ModificationTime(scratch / "pins" / name) > absl::Now() - kOrphanLifetime)) {
      pinned.insert(form);
    } else if (::unlink((scratch / "pins" / name).c_str()) == 0 && is_tree) {
      abandoned.insert(form);
    }
  }
  return pinned;
}

}  // namespace

LocalCache::Pin::~Pin() {
  Touch(folder_);
  ::unlink(marker_.c_str());
}

void LocalCache::Pin::Renew() const { Touch(marker_); }

absl::StatusOr<std::unique_ptr<LocalCache>> LocalCache::Open(const fs::path& scratch, Presence::Role role) {
  uint32_t mebibytes = 20 << 10;
  if (const std::string text = Setting("BATON_LAYER_CACHE_MB"); !text.empty() && !absl::SimpleAtoi(text, &mebibytes))
    return BadInput("BATON_LAYER_CACHE_MB is \"", text, "\", not a whole number of MiB");
  for (const char* folder : {"chunks", "layers", "locks", "partial", "pins"})
    RETURN_IF_ERROR(CreateFolders(scratch / folder));
  ASSIGN_OR_RETURN(std::unique_ptr<Presence> presence, Presence::Create(scratch, role));
  std::unique_ptr<LocalCache> cache(new LocalCache(scratch, std::move(presence), int64_t{mebibytes} << 20));
  if (role == Presence::Role::kNode) cache->RemoveLeftovers();
  return cache;
}

fs::path LocalCache::FolderOf(const std::string& digest, std::string_view form) const {
  return scratch_ / "layers" / absl::StrCat(digest, ".", form);
}

std::string LocalCache::OwnName(std::string_view subject) {
  return absl::StrCat(subject, "@", presence_->name(), "@", ++names_made_);
}

absl::StatusOr<std::unique_ptr<LocalCache::Pin>> LocalCache::Obtain(
    const std::string& digest, std::string_view form,
    absl::FunctionRef<absl::StatusOr<int64_t>(const fs::path&)> fill) {
  const fs::path folder = FolderOf(digest, form);
  const std::string name = OwnName(folder.filename().string());
  auto pin = std::make_unique<Pin>(folder, scratch_ / "pins" / name);
  {
    const FileLock no_eviction(scratch_ / "usage");
    RETURN_IF_ERROR(no_eviction.status());
    RETURN_IF_ERROR(WriteUnsynced(scratch_ / "pins" / name, ""));
  }
  if (Touch(folder)) return pin;
  const FileLock sole_writer(scratch_ / "locks" / digest.substr(0, 3));
  RETURN_IF_ERROR(sole_writer.status());
  if (Touch(folder)) return pin;
  const fs::path partial = scratch_ / "partial" / name;
  const absl::Cleanup discard = [&] { RemoveTree(partial); };
  RETURN_IF_ERROR(CreateFolders(partial));
  ASSIGN_OR_RETURN(const int64_t bytes, fill(partial));
  RETURN_IF_ERROR(WriteUnsynced(partial / "bytes", absl::StrCat(bytes)));
  if (::rename(partial.c_str(), folder.c_str()) != 0) return ErrnoError("cannot create " + folder.string());
  Account(bytes, /*insist=*/true);
  return pin;
}

std::string LocalCache::FindChunk(const std::string& digest) const {
  const fs::path path = scratch_ / "chunks" / digest;
  return Touch(path) ? ReadFile(path).value_or("") : "";
}

void LocalCache::SaveChunk(const std::string& digest, std::string_view frame) {
  WriteUnsynced(scratch_ / "chunks" / digest, frame).IgnoreError();
  unaccounted_bytes_ += RoundUp(std::ssize(frame), kBlockBytes);
}

void LocalCache::AccountForChunks() {
  if (const int64_t bytes = unaccounted_bytes_.exchange(0); bytes > 0) Account(bytes, /*insist=*/false);
}

void LocalCache::Account(int64_t added_bytes, bool insist) {
  fs::path trash;
  {
    const FileLock lock(scratch_ / "usage");
    struct {
      int64_t bytes = 0;  // An estimate, which each eviction corrects.
      int64_t after_eviction = 0;
    } usage;
    if (!lock.status().ok() || ::pread(lock.fd(), &usage, sizeof usage, 0) < 0) return;
    usage.bytes += added_bytes;
    // While pins alone exceed the bound, it is not worth looking after each chunk.
    if (usage.bytes > max_bytes_ && (insist || usage.bytes - usage.after_eviction >= max_bytes_ / 16)) {
      trash = scratch_ / "partial" / OwnName("trash");
      usage.bytes = usage.after_eviction = Evict(trash);
    }
    if (::pwrite(lock.fd(), &usage, sizeof usage, 0) < 0 && trash.empty()) return;
  }
  if (!trash.empty()) RemoveTree(trash);
}

// Moves forms into `trash`, since deleting them is slow. Returns the bytes that are left.
int64_t LocalCache::Evict(const fs::path& trash) {
  struct Candidate {
    absl::Time used;
    int64_t bytes = 0;
    std::string name;
    bool is_chunk = false;
  };
  std::vector<Candidate> candidates;
  int64_t total = 0;
  std::set<std::string> abandoned;
  const std::set<std::string> pinned = ReadPins(scratch_, abandoned);
  for (std::string& name : NamesIn(scratch_ / "layers")) {
    const fs::path folder = scratch_ / "layers" / name;
    int64_t bytes = 0;
    if (absl::SimpleAtoi(ReadFile(folder / "bytes").value_or(""), &bytes)) total += bytes;
    if (!pinned.contains(name)) candidates.push_back({ModificationTime(folder), bytes, std::move(name)});
  }
  for (std::string& name : NamesIn(scratch_ / "chunks")) {
    struct stat info{};
    if (::stat((scratch_ / "chunks" / name).c_str(), &info) != 0) continue;
    const int64_t bytes = RoundUp(info.st_size, kBlockBytes);
    total += bytes;
    candidates.push_back({absl::TimeFromTimespec(info.st_mtim), bytes, std::move(name), true});
  }
  std::ranges::sort(candidates, {}, &Candidate::used);
  ::mkdir(trash.c_str(), 0700);
  for (const Candidate& victim : candidates) {
    if (total <= max_bytes_ - max_bytes_ / 8) break;
    const int result = victim.is_chunk
                           ? ::unlink((scratch_ / "chunks" / victim.name).c_str())
                           : ::rename((scratch_ / "layers" / victim.name).c_str(), (trash / victim.name).c_str());
    if (result == 0) total -= victim.bytes;
    if (abandoned.contains(victim.name))
      RecordFailure(scratch_, victim.name.substr(0, 64), "it was evicted a week after its node died").IgnoreError();
  }
  return total;
}

void LocalCache::RemoveLeftovers() {
  for (const std::string& name : NamesIn(scratch_ / "partial")) {
    if (!IsAlive(scratch_, SplitOwnName(name).second)) RemoveTree(scratch_ / "partial" / name);
  }
  for (const std::string& name : NamesIn(scratch_ / "processes")) {
    const fs::path path = scratch_ / "processes" / name;
    if (ModificationTime(path) < absl::Now() - kOrphanLifetime && !IsAlive(scratch_, name)) ::unlink(path.c_str());
  }
}

}  // namespace baton::image
