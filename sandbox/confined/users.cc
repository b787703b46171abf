#include "sandbox/confined/users.h"

#include <grp.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstddef>
#include <random>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/confined/seat_user.h"

namespace baton::confined {
namespace {

bool IsMapped(const char* map, const IdRange& range) {
  std::istringstream lines(ReadFile(map).value_or("0 0 4294967295"));  // A kernel without user namespaces has no map.
  for (int64_t inside = 0, outside = 0, count = 0; lines >> inside >> outside >> count;) {
    if (inside <= range.first && range.first + range.count <= inside + count) return true;
  }
  return false;
}

bool HasAccount(uid_t id) {
  char text[4096];
  passwd user{};
  passwd* found_user = nullptr;
  group members{};
  group* found_group = nullptr;
  return ::getpwuid_r(id, &user, text, sizeof text, &found_user) == ERANGE || found_user != nullptr ||
         ::getgrgid_r(id, &members, text, sizeof text, &found_group) == ERANGE || found_group != nullptr;
}

// Whether either id of the pair is the real, effective or saved one of a process that has not ended.
bool HasProcess(uid_t id) {
  std::error_code error;
  for (fs::directory_iterator entry("/proc", error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!absl::ascii_isdigit(entry->path().filename().native().front())) continue;
    const std::string status = ReadFile(entry->path() / "status").value_or("");
    const auto has = [&](const char* line) { return status.find(line) != std::string::npos; };
    if (!has("\nUid:") || (has("\nState:\tZ") && has("\nThreads:\t1\n"))) continue;
    std::istringstream ids(status.substr(status.find("\nUid:") + 5, 64));
    for (uid_t other = 0; ids >> other;) {
      if (other == id || other == id + 1) return true;
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<IdRange> FindIdRange() {
  // The first lies above what systemd and /etc/subuid hand out. The second fits the 65,536 of a rootless container.
  for (const IdRange range : {IdRange{1'900'000'000, 1 << 24}, IdRange{40'000, 20'000}}) {
    if (IsMapped("/proc/self/uid_map", range) && IsMapped("/proc/self/gid_map", range)) return range;
  }
  return absl::PermissionDeniedError("this user namespace has no users to spare");
}

// An abstract socket's name, unlike a file, is the same for every process of a container and goes with its last holder.
UniqueFd LockUser(uid_t id) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = absl::StrCat("baton-user-", id).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  UniqueFd lock(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + length;
  return ::bind(lock.get(), reinterpret_cast<sockaddr*>(&address), size) == 0 ? std::move(lock) : UniqueFd();
}

absl::StatusOr<User> ClaimUser(const IdRange& range) {
  constexpr int kDraws = 1000;
  std::random_device random;
  for (int draw = 0; draw < kDraws; ++draw) {
    const auto id = static_cast<uid_t>(range.first + random() % (range.count / 2) * 2);
    UniqueFd lock = LockUser(id);
    if (lock.valid() && !HasAccount(id) && !HasAccount(id + 1) && !HasProcess(id)) return User{id, std::move(lock)};
  }
  return absl::ResourceExhaustedError("no user id is free for a confined sandbox, or too many files are open");
}

absl::Status EndProcessesOf(uid_t id) {
  const pid_t killer = ::fork();
  if (killer < 0) return ErrnoError("cannot fork");
  if (killer == 0) ::_exit(KillEveryProcessOf(id) ? EXIT_SUCCESS : EXIT_FAILURE);
  TEMP_FAILURE_RETRY(::waitpid(killer, nullptr, 0));
  // They are not our children, so there is no event to wait for.
  const absl::Time deadline = MonotonicNow() + absl::Seconds(60);
  while (HasProcess(id)) {
    if (MonotonicNow() > deadline) return absl::InternalError(absl::StrCat("processes of user ", id, " do not end"));
    absl::SleepFor(absl::Milliseconds(10));
  }
  return absl::OkStatus();
}

}  // namespace baton::confined
