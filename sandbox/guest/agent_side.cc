#include "sandbox/guest/agent_side.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace baton::guest {
namespace {

Confinement declared_confinement;
bool is_in_machine = false;

}  // namespace

void DeclareConfined(Confinement confinement) { declared_confinement = std::move(confinement); }

bool IsConfined() { return declared_confinement.agent != 0; }

void DeclareInMachine() { is_in_machine = true; }

bool IsInMachine() { return is_in_machine; }

int ProcFolder() { return IsConfined() ? declared_confinement.proc.get() : AT_FDCWD; }

std::string ProcPath(const std::string& entry) { return IsConfined() ? entry : "/proc/" + entry; }

bool LowerLimit(int resource, int64_t most) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0) return false;
  limit.rlim_cur = limit.rlim_max = std::min<rlim_t>(limit.rlim_max, most);
  return ::setrlimit(resource, &limit) == 0;
}

void RestrictToAgent() {
  if (!IsConfined()) return;
  Confinement& own = declared_confinement;
  own.proc.Reset();
  // The limit on processes first: it is the change of user that has the kernel check it, and refuse the next exec.
  const bool restricted = LowerLimit(RLIMIT_NPROC, own.max_processes) && LowerLimit(RLIMIT_DATA, own.max_data_bytes) &&
                          LowerLimit(RLIMIT_FSIZE, own.max_file_bytes) &&
                          ::syscall(SYS_setresuid, own.agent, own.agent, own.agent) == 0;
  if (!restricted) ::_exit(EXIT_FAILURE);
}

}  // namespace baton::guest
