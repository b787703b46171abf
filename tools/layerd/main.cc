// baton-layerd STORE SCRATCH: serves layers' data to EROFS. A node starts it, with a FUSE device as standard output.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <csignal>
#include <cstdlib>

#include "base/status.h"
#include "sandbox/image/scratch.h"
#include "tools/layerd/file_system.h"

namespace baton::image {
namespace {

absl::Status RunLayerd(int argc, char** argv) {
  constexpr int kMiscMajor = 10;
  constexpr int kFuseMinor = 229;
  if (struct stat info{};
      argc != 3 || ::fstat(STDOUT_FILENO, &info) != 0 || info.st_rdev != makedev(kMiscMajor, kFuseMinor))
    return BadInput("baton-layerd is started by baton-sandbox; try `baton sandbox run --image IMAGE -- COMMAND`");
  // It may live long, so it keeps nothing that the node's ancestors left open.
  constexpr int kDevice = STDERR_FILENO + 1;
  if (::dup2(STDOUT_FILENO, kDevice) < 0 || ::dup2(STDERR_FILENO, STDOUT_FILENO) < 0) return ErrnoError("cannot dup");
  ::syscall(/*close_range*/ 436, kDevice + 1, ~0U, 0);
  ::signal(SIGPIPE, SIG_IGN);
  // In the node's namespace, it would itself keep alive the mounts whose end it waits for.
  const std::filesystem::path scratch = argv[2];
  if (::unshare(CLONE_NEWNS) != 0 || ::umount2((scratch / kMountsFolder).c_str(), MNT_DETACH) != 0)
    return ErrnoError("cannot leave the node's mounts");
  ASSIGN_OR_RETURN(const std::unique_ptr<ObjectStore> objects, ObjectStore::Open(argv[1]));
  ASSIGN_OR_RETURN(const absl::Duration patience, StorePatience());
  ASSIGN_OR_RETURN(const std::unique_ptr<LocalCache> cache, LocalCache::Open(scratch, Presence::Role::kDataServer));
  ChunkFetcher fetcher(*objects, *cache, patience);
  const absl::Status served = ServeLayerData(kDevice, *cache, fetcher);
  // Its presence stays behind, as if it had been killed.
  if (!served.ok()) std::_Exit(ReportAndExitCode(served));
  return served;
}

}  // namespace
}  // namespace baton::image

int main(int argc, char** argv) { return baton::ReportAndExitCode(baton::image::RunLayerd(argc, argv)); }
