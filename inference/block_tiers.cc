#include "inference/block_tiers.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton {
namespace {

constexpr std::string_view kBlockSuffix = ".kv";
constexpr size_t kKeyDigits = 32;
// The ledger and the checkpoints, which cannot be computed again, may be on the same disk.
constexpr uint64_t kSpareDiskBytes = uint64_t{1} << 30;

std::string FileName(const BlockKey& key) { return absl::StrCat(key, kBlockSuffix); }

// Blocks, and the parts of blocks that killed writers leave. Other files in the folder are not ours.
bool IsBlockFile(std::string_view name) {
  return name.size() > kKeyDigits && std::ranges::all_of(name.substr(0, kKeyDigits), absl::ascii_isxdigit) &&
         name.substr(kKeyDigits).starts_with(kBlockSuffix);
}

std::string BlockChecksum(std::string_view content) {
  const uint64_t sum = XXH3_64bits(content.data(), content.size());
  return {reinterpret_cast<const char*>(&sum), sizeof(sum)};
}

}  // namespace

BlockTiers::BlockTiers(int64_t host_bytes, int64_t disk_bytes, fs::path folder)
    : host_(host_bytes), disk_(folder.empty() ? 0 : disk_bytes), folder_(std::move(folder)) {
  if (disk_.enabled()) ScanFolder();
}

std::optional<std::string> BlockTiers::Get(const BlockKey& key) {
  if (const Tier::Entry* entry = host_.Use(key)) return entry->content;
  std::optional<std::string> content = disk_.enabled() ? ReadBlock(FileName(key)) : std::nullopt;
  if (content && host_.enabled()) host_.Add({key, std::ssize(*content), /*own=*/true, *content});
  return content;
}

bool BlockTiers::Touch(const BlockKey& key) {
  const bool on_host = !host_.enabled() || host_.Use(key) != nullptr;
  const bool on_disk = !disk_.enabled() || disk_.Use(FileName(key)) != nullptr;
  return on_host && on_disk;
}

void BlockTiers::Put(const BlockKey& key, const std::string& content) {
  if (host_.enabled()) host_.Add({key, std::ssize(content), /*own=*/true, content});
  const std::string name = FileName(key);
  if (!disk_.enabled() || disk_.Use(name) != nullptr) return;
  const absl::Status written = WriteBlock(name, content);
  if (written.ok()) return Delete(disk_.Add({name, std::ssize(content) + int64_t{sizeof(uint64_t)}, /*own=*/true}));
  if (!std::exchange(warned_, true)) {
    absl::FPrintF(stderr, "baton: warning: cannot offload KV entries to %s: %s\n", folder_.string(), written.message());
  }
}

void BlockTiers::Drop(const BlockKey& key) {
  host_.Remove(key);
  disk_.Remove(FileName(key));
  if (disk_.enabled()) Delete({{.name = FileName(key)}});
}

void BlockTiers::DropOwn() {
  host_.RemoveOwn();
  Delete(disk_.RemoveOwn());
}

void BlockTiers::ScanFolder() {
  std::vector<std::pair<fs::file_time_type, Tier::Entry>> found;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error), end; !error && file != end; file.increment(error)) {
    std::error_code gone;
    const int64_t bytes = file->file_size(gone);
    const std::string name = file->path().filename();
    if (!gone && IsBlockFile(name)) found.push_back({file->last_write_time(gone), {name, bytes}});
  }
  std::ranges::sort(found, {}, [](const auto& file) { return file.first; });
  for (auto& [time, entry] : found) Delete(disk_.Add(std::move(entry)));
}

std::optional<std::string> BlockTiers::ReadBlock(const std::string& name) {
  absl::StatusOr<std::string> file = ReadFile(folder_ / name);
  constexpr size_t kHeader = sizeof(uint64_t);
  if (!file.ok() || file->size() < kHeader ||
      !file->starts_with(BlockChecksum(std::string_view(*file).substr(kHeader)))) {
    disk_.Remove(name);
    if (file.ok()) Delete({{.name = name}});
    return std::nullopt;
  }
  if (disk_.Use(name) == nullptr) Delete(disk_.Add({name, std::ssize(*file)}));
  return std::move(file->erase(0, kHeader));
}

absl::Status BlockTiers::WriteBlock(const std::string& name, const std::string& content) const {
  RETURN_IF_ERROR(CreateFolders(folder_));
  if (std::error_code error; fs::space(folder_, error).available < kSpareDiskBytes + content.size()) {
    return absl::ResourceExhaustedError("the disk has less than 1 GiB free");
  }
  const fs::path part = folder_ / absl::StrCat(name, ".", ::getpid());
  const absl::Status status = [&]() -> absl::Status {
    const UniqueFd file(::open(part.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (file.get() < 0) return absl::ErrnoToStatus(errno, "open");
    RETURN_IF_ERROR(WriteAll(file.get(), BlockChecksum(content)));
    RETURN_IF_ERROR(WriteAll(file.get(), content));
    return ::rename(part.c_str(), (folder_ / name).c_str()) == 0 ? absl::OkStatus()
                                                                 : absl::ErrnoToStatus(errno, "rename");
  }();
  if (!status.ok()) ::unlink(part.c_str());
  return status;
}

void BlockTiers::Delete(const std::list<Tier::Entry>& files) const {
  for (const Tier::Entry& file : files) ::unlink((folder_ / file.name).c_str());
}

BlockTiers::Tier::Entry* BlockTiers::Tier::Use(const std::string& name) {
  const auto found = places_.find(name);
  if (found == places_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return &entries_.back();
}

std::list<BlockTiers::Tier::Entry> BlockTiers::Tier::Add(Entry entry) {
  Remove(entry.name);
  bytes_ += entry.bytes;
  const auto place = entries_.insert(entries_.end(), std::move(entry));
  places_[place->name] = place;
  std::list<Entry> gone;
  while (bytes_ > limit_) MoveOut(entries_.begin(), gone);
  return gone;
}

std::list<BlockTiers::Tier::Entry> BlockTiers::Tier::RemoveOwn() {
  std::list<Entry> gone;
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; entry->own) MoveOut(entry, gone);
  }
  return gone;
}

void BlockTiers::Tier::Remove(const std::string& name) {
  std::list<Entry> gone;
  if (const auto found = places_.find(name); found != places_.end()) MoveOut(found->second, gone);
}

void BlockTiers::Tier::MoveOut(std::list<Entry>::iterator entry, std::list<Entry>& gone) {
  bytes_ -= entry->bytes;
  places_.erase(entry->name);
  gone.splice(gone.end(), entries_, entry);
}

}  // namespace baton
