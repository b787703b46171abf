#include "sandbox/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <string>

#include "absl/strings/numbers.h"
#include "base/files.h"
#include "base/status.h"
#include "proto/node_state.pb.h"
#include "sandbox/container/replace_file.h"

namespace baton::sandbox {
namespace {

constexpr char kNodeFile[] = "node";

std::string BootId() { return ReadFile("/proc/sys/kernel/random/boot_id").value_or(""); }

}  // namespace

absl::Status AsOurFailure(const absl::Status& status) {
  return status.ok() ? status : absl::InternalError(status.message());
}

void SandboxFiles::Remove() const {
  for (const fs::path* file : {&journal, &lease, &socket, &settings}) ::unlink(file->c_str());
  std::error_code ignored;
  fs::remove_all(machine, ignored);
}

absl::StatusOr<std::optional<StateFolder>> StateFolder::Open(const fs::path& path) {
  RETURN_IF_ERROR(CreateFolders(fs::absolute(path).parent_path()));
  ::mkdir(path.c_str(), 0700);
  UniqueFd lock(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat info{};
  if (!lock.valid() || ::fstat(lock.get(), &info) != 0) {
    return BadInput(ErrnoError("cannot use " + path.string()).message());
  }
  if (info.st_uid != ::geteuid() || ::fchmod(lock.get(), 0700) != 0) {
    return BadInput("the state folder ", path.string(), " belongs to another user");
  }
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return std::nullopt;
    return ErrnoError("cannot lock " + path.string());
  }
  StateFolder folder(fs::absolute(path), std::move(lock));
  RETURN_IF_ERROR(folder.Load());
  return folder;
}

absl::Status StateFolder::Load() {
  const absl::StatusOr<std::string> bytes = ReadFile(path_ / kNodeFile);
  if (!bytes.ok() && !absl::IsNotFound(bytes.status())) return bytes.status();
  // Only a power failure leaves it empty or damaged, and then no sandbox is left either.
  if (proto::NodeState state; bytes.ok() && state.ParseFromString(*bytes) && state.version() != 0) {
    if (state.version() != kStateVersion) {
      return absl::FailedPreconditionError(absl::StrCat("the state folder ", path_.string(), " has version ",
                                                        state.version(), ", and this Baton reads ", kStateVersion,
                                                        "; stop the run with the Baton that started it"));
    }
    epoch_ = state.epoch();
    stored_ = state.boot_id() == BootId();
  }

  std::set<uint64_t> numbers;
  std::error_code error;
  for (fs::directory_iterator file(path_, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    const fs::path& path = file->path();
    if (path.extension() == ".new") ::unlink(path.c_str());
    if (uint64_t number = 0; absl::SimpleAtoi(path.stem().string(), &number)) numbers.insert(number);
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + path_.string());
  for (const uint64_t number : numbers) {
    if (stored_) {
      inherited_.push_back(FilesOf(number));
    } else {
      FilesOf(number).Remove();
    }
    next_number_ = number + 1;
  }
  return absl::OkStatus();
}

SandboxFiles StateFolder::FilesOf(uint64_t number) const {
  const std::string stem = path_ / absl::StrCat(number);
  return {stem + ".journal", stem + ".lease", stem + ".socket", stem + ".settings", stem + ".machine"};
}

absl::Status StateFolder::StoreEpoch(uint64_t epoch) {
  if (stored_ && epoch == epoch_) return absl::OkStatus();
  proto::NodeState state;
  state.set_version(kStateVersion);
  state.set_epoch(epoch);
  state.set_boot_id(BootId());
  RETURN_IF_ERROR(AsOurFailure(container::ReplaceFile(path_ / kNodeFile, state.SerializeAsString()).status()));
  epoch_ = epoch;
  stored_ = true;
  return absl::OkStatus();
}

void StateFolder::Forget() const { ::unlink((path_ / kNodeFile).c_str()); }

}  // namespace baton::sandbox
