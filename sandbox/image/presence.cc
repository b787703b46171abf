#include "sandbox/image/presence.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/image/scratch.h"

namespace baton::image {

absl::StatusOr<std::unique_ptr<Presence>> Presence::Create(const fs::path& scratch, Role role) {
  RETURN_IF_ERROR(CreateFolders(scratch / "processes"));
  RETURN_IF_ERROR(CreateFolders(scratch / "failures"));
  fs::path path = scratch / "processes" /
                  absl::StrCat(role == Role::kNode ? "node-" : "server-", absl::GetCurrentTimeNanos(), "-", ::getpid());
  UniqueFd lock(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!lock.valid() || TEMP_FAILURE_RETRY(::flock(lock.get(), LOCK_EX)) != 0)
    return ErrnoError("cannot create " + path.string());
  return std::unique_ptr<Presence>(new Presence(std::move(path), std::move(lock)));
}

Presence::~Presence() { ::unlink(path_.c_str()); }

void Presence::Beat() const { ::futimens(lock_.get(), nullptr); }

bool IsAlive(const fs::path& scratch, const std::string& name) {
  const UniqueFd file(::open((scratch / "processes" / name).c_str(), O_RDONLY | O_CLOEXEC));
  return file.valid() ? ::flock(file.get(), LOCK_SH | LOCK_NB) != 0 : errno != ENOENT;
}

bool WasDataServerKilled(const fs::path& scratch, absl::Time started_before, absl::Time since) {
  constexpr absl::Duration kLongestSilence = absl::Seconds(5);
  return std::ranges::any_of(NamesIn(scratch / "processes"), [&](const std::string& name) {
    const std::vector<std::string_view> parts = absl::StrSplit(name, '-');
    int64_t started = 0;
    // The file is looked at last, since a server that ends in good order removes it and then unlocks it.
    return parts.size() == 3 && parts[0] == "server" && absl::SimpleAtoi(parts[1], &started) &&
           absl::FromUnixNanos(started) < started_before && !IsAlive(scratch, name) &&
           ModificationTime(scratch / "processes" / name) >= since - kLongestSilence;
  });
}

absl::Status RecordFailure(const fs::path& scratch, const std::string& digest, std::string_view message) {
  const fs::path path = scratch / "failures" / digest;
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file.valid()) return ErrnoError("cannot create " + path.string());
  WriteAll(file.get(), message).IgnoreError();  // The time is what matters, and it needs no room on the disk.
  // The kernel's own stamp can lag by a tick.
  const timespec now = absl::ToTimespec(absl::Now());
  const timespec times[2] = {now, now};
  return ::futimens(file.get(), times) == 0 ? absl::OkStatus() : ErrnoError("cannot write " + path.string());
}

absl::Status RecordedFailureSince(const fs::path& scratch, const std::string& digest, absl::Time since) {
  const fs::path path = scratch / "failures" / digest;
  const absl::Time failed = ModificationTime(path);
  if (failed == absl::InfinitePast() || failed < since) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("cannot read the layer sha256:", digest, ": ", ReadFile(path).value_or("")));
}

absl::Time ModificationTime(const fs::path& path) {
  struct stat info{};
  return ::lstat(path.c_str(), &info) == 0 ? absl::TimeFromTimespec(info.st_mtim) : absl::InfinitePast();
}

}  // namespace baton::image
