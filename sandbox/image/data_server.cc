#include "sandbox/image/data_server.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton::image {

absl::StatusOr<std::shared_ptr<const DataServer>> DataServer::Start(const std::string& store, const fs::path& scratch,
                                                                    const fs::path& folder) {
  // Only the server keeps the device open, so that reads fail at once if it dies.
  const UniqueFd device(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (!device.valid()) return ErrnoError("cannot open /dev/fuse");
  RETURN_IF_ERROR(CreateFolders(folder));
  const std::string options = absl::StrCat("fd=", device.get(), ",rootmode=40000,user_id=0,group_id=0,allow_other");
  if (::mount("baton-layerd", folder.c_str(), "fuse", MS_RDONLY | MS_NOSUID | MS_NODEV, options.c_str()) != 0)
    return ErrnoError("cannot mount FUSE");
  // It must not hold on to our standard error, whose reader would wait for it.
  const UniqueFd nothing(::open("/dev/null", O_WRONLY | O_CLOEXEC));
  absl::StatusOr<Subprocess> process = Subprocess::Spawn({.argv = {SiblingProgram("baton-layerd"), store, scratch},
                                                          .folder = "/",
                                                          .stdout_fd = device.get(),
                                                          .stderr_fd = nothing.get(),
                                                          .outlives_parent = true});
  if (process.ok()) return std::make_shared<const DataServer>(folder, *std::move(process));
  ::umount2(folder.c_str(), MNT_DETACH);
  return process.status();
}

DataServer::~DataServer() {
  ::umount2(folder_.c_str(), MNT_DETACH);
  ::rmdir(folder_.c_str());
  process_.Wait(absl::ZeroDuration());
}

}  // namespace baton::image
