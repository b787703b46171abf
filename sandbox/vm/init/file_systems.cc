#include "sandbox/vm/init/file_systems.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "sandbox/container/kernel.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/vm/init/devices.h"
#include "sandbox/vm/init/must.h"

namespace baton::vm {
namespace {

constexpr char kModulesFolder[] = "/lib/modules";

// Copies of the mounts of the identity's files, which EnterImage attaches.
std::vector<std::pair<UniqueFd, const char*>> identity_mounts;

void MountAt(const std::string& source, const std::string& target, const char* type, unsigned long flags = 0,
             const std::string& options = "") {
  MakeFolders(target);
  Must(::mount(source.c_str(), target.c_str(), type, flags, options.c_str()), "mount " + source + " on " + target);
}

void MountLayer(const Boot& request, int index, const std::string& target) {
  if (request.shares_layers) return MountAt(FindPersistentMemory(index), target, "erofs", MS_RDONLY, "dax=always");
  MountAt(FindDisk(kLayerDisk + std::to_string(index)), target, "erofs", MS_RDONLY);
}

// Its time is fixed, so that it makes no two snapshots differ.
void UseQemusNameServer() {
  constexpr char kPath[] = "/etc/resolv.conf";
  ::mkdir("/etc", 0755);
  ::unlink(kPath);
  const UniqueFd file(::open(kPath, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  const timespec times[] = {{.tv_sec = 1}, {.tv_sec = 1}};
  if (guest::WriteBytes(file.get(), std::string("nameserver ") + kNameServerAddress + '\n'))
    ::futimens(file.get(), times);
}

void Overwrite(const char* name, const std::string& line) {
  const std::string path = std::string(kPrivateFolder) + '/' + name;
  guest::WriteBytes(UniqueFd(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0444)).get(), line + '\n');
}

}  // namespace

void MakeFolders(const std::string& path) {
  std::error_code ignored;  // Whatever uses the folder reports it.
  std::filesystem::create_directories(path, ignored);
}

UniqueFd MountLayers(const Boot& request) {
  MountAt("tmpfs", kPrivateFolder, "tmpfs", 0, "mode=700");
  Must(::chdir(kPrivateFolder), "enter the private folder");
  // The inode tables are holes, which read as zeros already.
  MountAt(FindDisk(kDataDisk), "data", "ext4", 0, "noinit_itable");
  for (const char* folder : {"data/work", "data/upper/workspace"}) MakeFolders(folder);
  if (request.kind == Boot::Kind::kOwnDisk) {
    MountAt("overlay", guest::kWorkspace, "overlay", 0,
            "userxattr,upperdir=data/upper/workspace,workdir=data/work,lowerdir=/workspace");
  } else {
    MountLayer(request, 0, kModulesFolder);
    std::string top_first;
    for (int index = static_cast<int>(request.layers) - 1; index > 0; --index) {
      MountLayer(request, index, std::to_string(index));
      top_first += std::to_string(index) + (index > 1 ? ":" : "");
    }
    // Folders of the upper layer hide whatever the image has in their place, so no mount point can be a link.
    for (const char* folder : {"dev", "proc", "sys", "tmp"}) MakeFolders(std::string("data/upper/") + folder);
    ::chmod("data/upper/tmp", 01777);
    MountAt("overlay", "root", "overlay", 0, "userxattr,upperdir=data/upper,workdir=data/work,lowerdir=" + top_first);
  }
  return UniqueFd(Must(::open("data", O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open the data disk"));
}

void EnterImage() {
  const UniqueFd modules(kernel::CloneMount(kModulesFolder));
  // An initrd cannot be left by pivot_root.
  Must(::chdir((std::string(kPrivateFolder) + "/root").c_str()), "enter the image");
  Must(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the image to /");
  Must(::chroot("."), "change the root");
  MountAt("proc", "/proc", "proc");
  MountAt("sysfs", "/sys", "sysfs");
  MountAt("cgroup2", "/sys/fs/cgroup", "cgroup2");
  MountAt("devtmpfs", "/dev", "devtmpfs");
  MountAt("devpts", "/dev/pts", "devpts", 0, "ptmxmode=0666,gid=5,mode=620");
  MountAt("tmpfs", "/dev/shm", "tmpfs", 0, "mode=1777");
  for (const auto& [target, link] : {std::pair{"/proc/self/fd", "/dev/fd"},
                                     {"/proc/self/fd/0", "/dev/stdin"},
                                     {"/proc/self/fd/1", "/dev/stdout"},
                                     {"/proc/self/fd/2", "/dev/stderr"}}) {
    Must(::symlink(target, link), std::string("create ") + link);
  }
  // An image may have no place for these.
  MakeFolders(kModulesFolder);
  kernel::AttachMount(modules.get(), kModulesFolder);
  for (const auto& [mount, path] : std::exchange(identity_mounts, {})) kernel::AttachMount(mount.get(), path);
  UseQemusNameServer();
}

void SetIdentity(const std::string& bytes) {
  std::string digits;
  for (const unsigned char byte : bytes) digits += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  Overwrite("machine-id", digits);
  for (const size_t dash : {20, 16, 12, 8}) digits.insert(dash, "-");
  Overwrite("boot_id", digits);
}

void ShowIdentity() {
  for (const char* path : {"/etc/machine-id", "/proc/sys/kernel/random/boot_id"}) {
    const std::filesystem::path file = kPrivateFolder / std::filesystem::path(path).filename();
    identity_mounts.emplace_back(UniqueFd(kernel::CloneMount(file.c_str())), path);
  }
}

}  // namespace baton::vm
