#include "trainer/folder_series.h"

#include <cstdio>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr char kUnfinished[] = ".partial";

}  // namespace

absl::StatusOr<std::string> FolderSeries::Add(int64_t updates,
                                              absl::FunctionRef<absl::Status(const fs::path&)> fill) const {
  std::string name = absl::StrFormat("%s-%06d-epoch-%d", kind_, updates, epoch_);
  const fs::path unfinished = parent_ / (name + kUnfinished);
  RETURN_IF_ERROR(CreateFolders(unfinished));
  const absl::Cleanup free_space_after_failure = [&] {
    std::error_code ignored;
    fs::remove_all(unfinished, ignored);
  };
  RETURN_IF_ERROR(fill(unfinished));
  RETURN_IF_ERROR(SyncPath(unfinished));
  if (std::rename(unfinished.c_str(), (parent_ / name).c_str()) != 0) {
    return ErrnoError("cannot rename " + unfinished.string());
  }
  RETURN_IF_ERROR(SyncPath(parent_));
  RETURN_IF_ERROR(SyncPath(parent_ / ".."));  // The parent itself may be new.
  return name;
}

absl::Status FolderSeries::KeepOnly(const std::set<std::string>& names) const {
  std::error_code error;
  for (fs::directory_iterator entry(parent_, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!names.contains(name) && MayDelete(name)) fs::remove_all(entry->path(), error);
    if (error) break;
  }
  if (!error || error == std::errc::no_such_file_or_directory) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(), "cannot clean " + parent_.string());
}

bool FolderSeries::MayDelete(std::string_view name) const {
  const std::vector<std::string_view> parts = absl::StrSplit(absl::StripSuffix(name, kUnfinished), '-');
  uint64_t epoch = 0;
  return parts.size() == 4 && parts[0] == kind_ && parts[2] == "epoch" && absl::SimpleAtoi(parts[3], &epoch) &&
         epoch <= epoch_;
}

}  // namespace baton
