#include "tools/cluster/submission.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/service/keys.h"

namespace baton {
namespace {

constexpr int kSubmissionFormat = 1;
constexpr char kEnded[] = "ended";
constexpr char kNoWorkers[] = "no-workers";
constexpr char kFailure[] = "failure";
constexpr char kAlive[] = "alive";

fs::path LatestFile(const RunFolder& folder) { return Submission::ClusterFolder(folder) / "latest.json"; }

// A worker chooses the name of its host, which must not become a path.
std::string StuckMark(const std::string& host, int64_t pid) {
  return absl::StrCat("stuck-", Sha256Hex(host).substr(0, 16), "-", pid);
}

// Opening a folder makes NFS ask its server, while a mere lookup may be answered from a cache for a minute.
std::vector<fs::path> Entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

}  // namespace

absl::StatusOr<Submission> Submission::Begin(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::optional<Submission> earlier, Latest(folder));
  Submission next(folder, earlier ? earlier->number_ + 1 : 1);
  // With new keys, a copy of a run cannot be taken for the original.
  RETURN_IF_ERROR(next.identity().Create());
  std::error_code ignored;
  for (const fs::path& key : {next.gateway_key(), next.node_key()}) {
    fs::remove(key, ignored);
    RETURN_IF_ERROR(sandbox::KeptSecret(key).status());
  }
  RETURN_IF_ERROR(CreateFolders(Log(folder, "").parent_path()));
  fs::remove_all(next.own_folder().parent_path(), ignored);
  RETURN_IF_ERROR(CreateFolders(next.nodes()));
  RETURN_IF_ERROR(WriteFileAtomically(next.own_folder() / kAlive, ""));
  const Json latest = {{"format", kSubmissionFormat}, {"submission", next.number_}};
  RETURN_IF_ERROR(WriteFileAtomically(LatestFile(folder), DumpJson(latest) + "\n"));
  return next;
}

absl::StatusOr<std::optional<Submission>> Submission::Latest(const RunFolder& folder) {
  const fs::path file = LatestFile(folder);
  if (std::ranges::count(Entries(ClusterFolder(folder)), file) == 0) return std::nullopt;
  ASSIGN_OR_RETURN(Json latest, ReadJsonFile(file));
  const bool has_format = latest.is_object() && latest["format"].is_number_integer();
  if (has_format && latest["format"] > kSubmissionFormat) {
    return BadInput(file.string(), " has format ", DumpJson(latest["format"]), ", from a newer Baton than this one");
  }
  if (!has_format || !latest["submission"].is_number_integer()) {
    return absl::DataLossError(file.string() + " is damaged; cancel the run's roles, and delete it");
  }
  return Submission(folder, latest["submission"].get<int64_t>());
}

fs::path Submission::own_folder() const { return ClusterFolder(folder_) / "submissions" / absl::StrCat(number_); }

bool Submission::Has(const std::string& mark) const {
  return std::ranges::count(Entries(own_folder()), own_folder() / mark) > 0;
}

// A file system that fails for a moment must not send the roles home.
bool Submission::IsLatest() const {
  const absl::StatusOr<std::optional<Submission>> latest = Latest(folder_);
  if (!latest.ok()) return true;
  if (latest->has_value()) return (*latest)->number_ == number_;
  std::error_code error;
  return fs::exists(LatestFile(folder_), error) || error;
}

bool Submission::IsActive() const { return IsLatest() && !Has(kEnded); }

bool Submission::WantsWorkers() const { return IsActive() && !Has(kNoWorkers) && !Has(kFailure); }

absl::Status Submission::End(int exit_code) const {
  return IsActive() ? WriteFileAtomically(own_folder() / kEnded, absl::StrCat(exit_code)) : absl::OkStatus();
}

int Submission::ExitCode() const {
  int exit_code = 0;
  return absl::SimpleAtoi(ReadFile(own_folder() / kEnded).value_or(""), &exit_code) ? exit_code : kExitPreempted;
}

absl::Status Submission::DismissWorkers() const { return WriteFileAtomically(own_folder() / kNoWorkers, ""); }

absl::Status Submission::Fail(const absl::Status& cause) const {
  return WriteFileAtomically(own_folder() / kFailure, cause.message());
}

absl::Status Submission::Failure() const {
  if (!Has(kFailure)) return absl::OkStatus();
  return absl::AbortedError(ReadFile(own_folder() / kFailure).value_or("a role has failed"));
}

absl::Status Submission::MarkStuck(const std::string& host, int64_t pid) const {
  return WriteFileAtomically(own_folder() / StuckMark(host, pid), "");
}

// The mark is taken, since the pid will be used again.
bool Submission::IsStuck(const JobProcess& process) const {
  const std::string mark = StuckMark(process.host, process.pid);
  std::error_code ignored;
  return Has(mark) && fs::remove(own_folder() / mark, ignored);
}

void Submission::ShowLife() const { ::utimensat(AT_FDCWD, (own_folder() / kAlive).c_str(), nullptr, 0); }

absl::Duration Submission::TimeWithoutCoordinator() const {
  struct stat alive{};
  if (::stat((own_folder() / kAlive).c_str(), &alive) != 0) return absl::ZeroDuration();
  return absl::Now() - absl::TimeFromTimespec(alive.st_mtim);
}

// Each start has a lock of its own, since that of a host which has vanished may be held for a long time.
absl::StatusOr<RunLock> Submission::Enter() const {
  const RunFolder own{own_folder() / "roles" / absl::StrCat(absl::ToUnixNanos(absl::Now()), "-", ::getpid())};
  RETURN_IF_ERROR(CreateFolders(own.root));
  return RunLock::Acquire(own);
}

bool Submission::HasRoles() const {
  return std::ranges::any_of(Entries(own_folder() / "roles"),
                             [](const fs::path& role) { return RunLock::IsHeld({role}); });
}

std::vector<JobProcess> Submission::RoleProcesses() const {
  std::vector<JobProcess> all;
  for (const fs::path& role : Entries(own_folder() / "roles")) {
    std::ranges::move(RunLock::Processes({role}), std::back_inserter(all));
  }
  return all;
}

}  // namespace baton
