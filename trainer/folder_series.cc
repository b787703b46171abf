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

std::set<std::string> FolderSeries::List() const {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(parent_, error), end; !error && entry != end; entry.increment(error)) {
    if (const std::string name = entry->path().filename(); IsMember(name)) names.insert(name);
  }
  return names;
}

void FolderSeries::Delete(const std::set<std::string>& names) const {
  for (const std::string& name : names) {
    std::error_code error;
    if (IsMember(name)) fs::remove_all(parent_ / name, error);
    if (error) absl::FPrintF(stderr, "baton: cannot delete %s: %s\n", (parent_ / name).string(), error.message());
  }
}

bool FolderSeries::IsMember(std::string_view name) const {
  const std::vector<std::string_view> parts = absl::StrSplit(absl::StripSuffix(name, kUnfinished), '-');
  uint64_t number = 0;
  return parts.size() == 4 && parts[0] == kind_ && absl::SimpleAtoi(parts[1], &number) && parts[2] == "epoch" &&
         absl::SimpleAtoi(parts[3], &number);
}

}  // namespace baton
