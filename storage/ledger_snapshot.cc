#include "storage/ledger_snapshot.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>
#include <string>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"

namespace baton {
namespace {

absl::StatusOr<std::set<fs::path>> ListDatabaseFiles(const fs::path& ledger) {
  std::set<fs::path> names;
  std::error_code error;
  for (fs::directory_iterator entry(ledger, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (name.extension() == ".sst" || name.extension() == ".log" || name == "CURRENT" ||
        name.string().starts_with("MANIFEST-")) {
      names.insert(name);
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + ledger.string());
  return names;
}

absl::Status CopyDatabaseFiles(const std::set<fs::path>& names, const fs::path& ledger, const fs::path& copy) {
  std::error_code error;
  fs::remove_all(copy, error);
  RETURN_IF_ERROR(CreateFolders(copy));
  for (const fs::path& name : names) {
    if (name.extension() == ".sst") {
      RETURN_IF_ERROR(PinFile(ledger / name, copy / name));
    } else if (!fs::copy_file(ledger / name, copy / name, error)) {
      return absl::ErrnoToStatus(error.value(), "cannot copy " + (ledger / name).string());
    }
  }
  return absl::OkStatus();
}

}  // namespace

// RocksDB only appends to its files, and never reuses a name. So while the set of names stands, copies that are taken
// one after another are what a crash could have left.
absl::Status SnapshotLedger(const fs::path& ledger, const fs::path& copy) {
  constexpr int kAttempts = 20;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    ASSIGN_OR_RETURN(const std::set<fs::path> before, ListDatabaseFiles(ledger));
    absl::Status copied = CopyDatabaseFiles(before, ledger, copy);
    ASSIGN_OR_RETURN(const std::set<fs::path> after, ListDatabaseFiles(ledger));
    if (before == after) return copied;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return absl::UnavailableError("the files of " + ledger.string() + " change too fast to be copied");
}

absl::Status PinFile(const fs::path& file, const fs::path& pin) {
  RETURN_IF_ERROR(CreateFolders(pin.parent_path()));
  if (::linkat(AT_FDCWD, file.c_str(), AT_FDCWD, pin.c_str(), AT_SYMLINK_FOLLOW) == 0 || errno == EEXIST) {
    return absl::OkStatus();
  }
  if (errno != ENOENT && ::symlink(fs::absolute(file).c_str(), pin.c_str()) == 0) return absl::OkStatus();
  return ErrnoError("cannot link to " + file.string());
}

}  // namespace baton
