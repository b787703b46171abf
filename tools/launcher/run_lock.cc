#include "tools/launcher/run_lock.h"

#include <fcntl.h>

#include <cerrno>

#include "base/files.h"
#include "base/json.h"
#include "base/status.h"

namespace baton {

Json ToJson(const JobProcess& process) {
  return {{"role", process.role}, {"host", process.host}, {"pid", process.pid}};
}

absl::StatusOr<RunLock> RunLock::Acquire(const RunFolder& folder) {
  UniqueFd fd(::open(folder.lock().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644));
  if (!fd.valid()) return BadInput(ErrnoError("cannot open " + folder.lock().string()).message());
  // Unlike flock, this kind of lock can be tested without taking it, so `status` never turns a `resume` away.
  struct flock whole_file = {.l_type = F_WRLCK};
  if (::fcntl(fd.get(), F_OFD_SETLK, &whole_file) != 0) {
    if (errno == EAGAIN || errno == EACCES) return BadInput(folder.root.string(), " is already running");
    return ErrnoError("cannot lock " + folder.lock().string());
  }
  std::error_code ignored;
  fs::remove(folder.processes(), ignored);
  return RunLock(folder, std::move(fd));
}

bool RunLock::IsHeld(const RunFolder& folder) {
  const UniqueFd fd(::open(folder.lock().c_str(), O_RDONLY | O_CLOEXEC));
  struct flock whole_file = {.l_type = F_WRLCK};
  return fd.valid() && ::fcntl(fd.get(), F_OFD_GETLK, &whole_file) == 0 && whole_file.l_type != F_UNLCK;
}

std::vector<JobProcess> RunLock::Processes(const RunFolder& folder) {
  std::vector<JobProcess> processes;
  if (!IsHeld(folder)) return processes;
  for (const Json& entry : ReadJsonFile(folder.processes()).value_or(Json::array())) {
    processes.push_back({.role = entry.at("role"), .host = entry.at("host"), .pid = entry.at("pid")});
  }
  return processes;
}

absl::Status RunLock::Publish(const std::vector<JobProcess>& processes) const {
  Json entries = Json::array();
  for (const JobProcess& process : processes) entries.push_back(ToJson(process));
  return WriteFileAtomically(folder_.processes(), DumpJson(entries));
}

}  // namespace baton
