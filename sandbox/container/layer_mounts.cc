#include "sandbox/container/layer_mounts.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/status.h"
#include "sandbox/container/kernel.h"

namespace baton::container {

int LayerMounts::NamespaceMapping(uid_t uid, gid_t gid) {
  const absl::MutexLock lock(mutex_);
  UniqueFd& user_namespace = namespaces_[{uid, gid}];
  if (user_namespace.valid()) return user_namespace.get();
  const pid_t holder = kernel::Clone(CLONE_NEWUSER, -1);
  if (holder < 0) return -1;
  if (holder == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::_exit(::pause());
  }
  if (kernel::MapIds(holder, uid, gid, host_id_)) {
    user_namespace.Reset(::open(absl::StrCat("/proc/", holder, "/ns/user").c_str(), O_RDONLY | O_CLOEXEC));
  }
  ::kill(holder, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(holder, nullptr, 0));
  return user_namespace.get();
}

absl::StatusOr<UniqueFd> LayerMounts::Clone(const std::filesystem::path& folder) {
  UniqueFd mount(kernel::CloneMount(folder.c_str()));
  struct stat root{};
  if (!mount.valid() || ::fstat(mount.get(), &root) != 0)
    return ErrnoError("cannot mount the image " + folder.string());
  // Earlier kernels cannot put an overlay on a mount with mapped owners.
  if (host_id_ != 0 && root.st_uid != host_id_ && kernel::IsAtLeast("5.19")) {
    kernel::MapMountOwners(mount.get(), NamespaceMapping(root.st_uid, root.st_gid));
  }
  return mount;
}

}  // namespace baton::container
