#include "sandbox/image/erofs_mount.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <cerrno>
#include <string>

#include "base/status.h"
#include "base/unique_fd.h"

namespace baton::image {
namespace {

// Unlike the file's own, this name has no comma and is short.
std::string NameOf(const UniqueFd& file) { return absl::StrCat("/proc/self/fd/", file.get()); }

bool TryMount(const UniqueFd& index, const UniqueFd& data, const std::filesystem::path& folder) {
  const std::string options = data.valid() ? "device=" + NameOf(data) : "";
  return ::mount(NameOf(index).c_str(), folder.c_str(), "erofs", MS_RDONLY | MS_NOSUID | MS_NODEV, options.c_str()) ==
         0;
}

// The device frees itself when it is last closed.
absl::StatusOr<UniqueFd> AttachLoopDevice(const UniqueFd& file) {
  const UniqueFd control(::open("/dev/loop-control", O_RDWR | O_CLOEXEC));
  constexpr unsigned long kLoopConfigure = 0x4c0a;  // The pinned kernel headers predate it.
  struct {
    int fd;
    uint32_t block_bytes;
    loop_info64 info;
    uint64_t reserved[8];
  } settings{.fd = file.get(), .info = {.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR}};
  constexpr int kAttempts = 100;  // Others may take the free device first.
  for (int attempt = 0; control.valid() && attempt < kAttempts; ++attempt) {
    const int number = ::ioctl(control.get(), LOOP_CTL_GET_FREE);
    if (number < 0) break;
    UniqueFd device(::open(absl::StrCat("/dev/loop", number).c_str(), O_RDONLY | O_CLOEXEC));
    if (device.valid() && ::ioctl(device.get(), kLoopConfigure, &settings) == 0) return device;
    if (errno != EBUSY && errno != ENXIO) break;
  }
  return ErrnoError("cannot get a loop device");
}

}  // namespace

absl::Status CheckErofs(const std::filesystem::path& folder) {
  // The kernel looks for the source only once it has allowed the mount.
  ::mount((folder / "absent").c_str(), folder.c_str(), "erofs", MS_RDONLY, "");
  return errno == ENOENT ? absl::OkStatus() : ErrnoError("cannot mount EROFS");
}

absl::Status MountErofs(const std::filesystem::path& index, const std::filesystem::path& data,
                        const std::filesystem::path& folder) {
  UniqueFd index_file(::open(index.c_str(), O_RDONLY | O_CLOEXEC));
  if (!index_file.valid()) return ErrnoError("cannot open " + index.string());
  UniqueFd data_file(data.empty() ? -1 : ::open(data.c_str(), O_RDONLY | O_CLOEXEC));
  if (!data.empty() && !data_file.valid()) return ErrnoError("cannot open " + data.string());
  if (TryMount(index_file, data_file, folder)) return absl::OkStatus();
  if (errno == ENOTBLK) {  // Before Linux 6.12, or for files on tmpfs or an overlay.
    ASSIGN_OR_RETURN(index_file, AttachLoopDevice(index_file));
    ASSIGN_OR_RETURN(data_file, data_file.valid() ? AttachLoopDevice(data_file) : UniqueFd());
    if (TryMount(index_file, data_file, folder)) return absl::OkStatus();
  }
  return ErrnoError("cannot mount EROFS");
}

}  // namespace baton::image
