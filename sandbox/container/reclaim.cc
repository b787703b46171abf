#include "sandbox/container/reclaim.h"

#include <sys/sysinfo.h>

#include <sstream>
#include <string>

#include "base/files.h"
#include "base/status.h"
#include "sandbox/container/kernel.h"

namespace baton::container {
namespace {

bool HasFreeSwap() {
  struct sysinfo machine{};
  return ::sysinfo(&machine) == 0 && machine.freeswap > 0;
}

// Only root may. A cgroup's own reclaim passes over pages that were used a moment ago.
void PageOut(pid_t pid) {
  const UniqueFd process(kernel::OpenProcess(pid));
  std::istringstream maps(ReadFile(absl::StrCat("/proc/", pid, "/maps")).value_or(""));
  uintptr_t start = 0;
  uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; std::getline(maps >> std::hex >> start >> dash >> end, rest);) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an address of the other process.
    if (rest.starts_with(" rw")) kernel::PageOut(process.get(), {reinterpret_cast<void*>(start), end - start});
  }
}

}  // namespace

// Each step fails where the kernel lacks it, or could free only a part.
void ReclaimMemory(const Cgroup& cgroup) {
  if (!cgroup.folders()[kMemory]) return;
  const auto& [path, v2] = *cgroup.folders()[kMemory];
  if (v2) WriteControl(path / "memory.swap.max", "max").IgnoreError();
  if (HasFreeSwap()) {
    std::istringstream pids(ReadFile(path / "cgroup.procs").value_or(""));
    for (pid_t pid = 0; pids >> pid;) PageOut(pid);
  }
  if (v2) {
    WriteControl(path / "memory.reclaim", ReadFile(path / "memory.current").value_or("0")).IgnoreError();
    WriteControl(path / "memory.swap.max", "0").IgnoreError();
  } else {
    WriteControl(path / "memory.force_empty", "0").IgnoreError();
  }
}

}  // namespace baton::container
