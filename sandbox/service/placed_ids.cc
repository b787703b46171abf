#include "sandbox/service/placed_ids.h"

#include <unistd.h>

#include <cerrno>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/container/replace_file.h"
#include "sandbox/service/keys.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {
namespace {

constexpr int kPlacedIdVersion = 1;
constexpr std::string_view kPlacedExtension = ".placed";

}  // namespace

absl::StatusOr<std::unique_ptr<PlacedIds>> PlacedIds::Open(const fs::path& folder) {
  RETURN_IF_ERROR(CreateFolders(folder));
  std::unique_ptr<PlacedIds> ids(new PlacedIds(folder));
  const absl::MutexLock lock(ids->mutex_);
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    const std::string name = file->path().filename();
    if (!name.ends_with(kPlacedExtension)) continue;
    ASSIGN_OR_RETURN(const std::string line, ReadFile(file->path()));
    const std::vector<std::string> words = absl::StrSplit(line, absl::ByAnyChar(" \n"), absl::SkipEmpty());
    int version = 0;
    if (!words.empty() && absl::SimpleAtoi(words[0], &version) && version > kPlacedIdVersion) {
      return absl::FailedPreconditionError(
          absl::StrCat(file->path().string(), " has version ", version, ", and this Baton reads ", kPlacedIdVersion));
    }
    // A crash of the machine may have cut it short.
    if (words.size() != 2 || !line.ends_with('\n')) continue;
    ids->placed_[name.substr(0, name.size() - kPlacedExtension.size())] = words[1];
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + folder.string());
  return ids;
}

fs::path PlacedIds::FileOf(const std::string& id) const { return folder_ / absl::StrCat(id, kPlacedExtension); }

std::optional<std::string> PlacedIds::Find(const std::string& id) {
  const absl::MutexLock lock(mutex_);
  const auto entry = placed_.find(id);
  return entry == placed_.end() ? std::nullopt : std::optional(entry->second);
}

std::map<std::string, std::string> PlacedIds::Inverse() {
  std::map<std::string, std::string> inverse;
  const absl::MutexLock lock(mutex_);
  for (const auto& [id, placed] : placed_) inverse[placed] = id;
  return inverse;
}

PlacedIds::Creation PlacedIds::BeginCreation(const std::string& id) {
  const std::string fresh = absl::StrCat(id.substr(0, 47), ".", RandomSecret().substr(0, 16));
  const absl::MutexLock lock(mutex_);
  const auto [entry, is_new] = being_created_.try_emplace(id, fresh);
  return {entry->second, is_new};
}

void PlacedIds::CancelCreation(const std::string& id, const Creation& creation) {
  const absl::MutexLock lock(mutex_);
  const auto entry = being_created_.find(id);
  if (entry != being_created_.end() && entry->second == creation.id_on_node) being_created_.erase(entry);
}

absl::Status PlacedIds::Record(const std::string& id, const Creation& creation, const std::string& placed) {
  const absl::MutexLock lock(mutex_);
  const auto entry = being_created_.find(id);
  const bool is_current = entry != being_created_.end() && entry->second == creation.id_on_node;
  if (is_current) being_created_.erase(entry);
  if (placed_.contains(id)) return absl::OkStatus();
  if (!is_current) return absl::UnavailableError(absl::StrCat("the sandbox ", id, " ended while it was being created"));
  const std::string line = absl::StrCat(kPlacedIdVersion, " ", placed, "\n");
  RETURN_IF_ERROR(AsOurFailure(container::ReplaceFile(FileOf(id), line).status()));
  placed_[id] = placed;
  return absl::OkStatus();
}

absl::Status PlacedIds::Erase(const std::string& id) {
  if (::unlink(FileOf(id).c_str()) != 0 && errno != ENOENT) {
    return AsOurFailure(ErrnoError("cannot remove " + FileOf(id).string()));
  }
  placed_.erase(id);
  return absl::OkStatus();
}

absl::Status PlacedIds::Forget(const std::string& id, const std::optional<std::string>& placed) {
  {
    const absl::MutexLock lock(mutex_);
    if (!placed) being_created_.erase(id);
    const auto entry = placed_.find(id);
    if (entry == placed_.end() || entry->second != placed.value_or(entry->second)) return absl::OkStatus();
    RETURN_IF_ERROR(Erase(id));
  }
  return AsOurFailure(SyncPath(folder_));
}

absl::Status PlacedIds::ForgetAllBut(const std::set<std::string>& ids) {
  const absl::MutexLock lock(mutex_);
  being_created_.clear();
  for (const auto& [id, placed] : std::map(placed_)) {
    if (!ids.contains(id)) RETURN_IF_ERROR(Erase(id));
  }
  return AsOurFailure(SyncPath(folder_));
}

std::set<std::string> PlacedIds::Strays(std::set<std::string> placed) {
  std::set<std::string> awaited;
  const absl::MutexLock lock(mutex_);
  for (const auto& [id, wanted] : placed_) placed.erase(wanted);
  for (const auto& [id, id_on_node] : being_created_) awaited.insert(id_on_node);
  std::erase_if(placed, [&](const std::string& one) { return awaited.contains(PlacedId::Parse(one).id); });
  return placed;
}

}  // namespace baton::sandbox
