#include "sandbox/image/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <sstream>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/status.h"

namespace baton::image {
namespace {

// In a sandbox node's own user namespace, every user is 0.
int64_t UserOutsideNamespace() {
  const int64_t uid = ::geteuid();
  std::istringstream ranges(ReadFile("/proc/self/uid_map").value_or(""));
  for (int64_t inside = 0, outside = 0, count = 0; ranges >> inside >> outside >> count;) {
    if (inside <= uid && uid < inside + count) return outside + uid - inside;
  }
  return uid;
}

bool IsLocal(const fs::path& folder) {
  // ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs.
  constexpr uint32_t kLocal[] = {0xef53,     0x58465342, 0x9123683e, 0x01021994,
                                 0x794c7630, 0x2fc12fc1, 0xf2f52010, 0xca451a4e};
  struct statfs info{};
  return ::statfs(folder.c_str(), &info) == 0 && std::ranges::count(kLocal, static_cast<uint32_t>(info.f_type)) > 0;
}

absl::StatusOr<fs::path> MakePrivateFolder(const fs::path& parent) {
  RETURN_IF_ERROR(CreateFolders(parent));
  fs::path folder = parent / absl::StrCat("baton-layers-", UserOutsideNamespace());
  struct stat info{};
  if ((::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || ::lstat(folder.c_str(), &info) != 0)
    return ErrnoError("cannot create " + folder.string());
  if (S_ISDIR(info.st_mode) && info.st_uid == ::geteuid() && (info.st_mode & 077) == 0) return folder;
  return absl::PermissionDeniedError(folder.string() + " is not a private folder of this user; set BATON_SCRATCH");
}

absl::StatusOr<fs::path> ChoosePrivateFolder() {
  std::error_code ignored;
  if (const std::string chosen = Setting("BATON_SCRATCH"); !chosen.empty())
    return MakePrivateFolder(ResolveUserPath(chosen, fs::current_path(ignored)));
  absl::StatusOr<fs::path> folder = MakePrivateFolder(fs::absolute(CacheFolder(), ignored));
  if (folder.ok() && IsLocal(*folder) && ::setxattr(folder->c_str(), "user.baton", "", 0, 0) == 0) return folder;
  const std::string temporary = Setting("TMPDIR");
  return MakePrivateFolder(fs::absolute(temporary.empty() ? "/tmp" : temporary, ignored));
}

void RemoveChild(int parent, const char* name) {
  if (::unlinkat(parent, name, 0) == 0 || errno != EISDIR) return;
  ::fchmodat(parent, name, 0700, 0);
  const int fd = ::openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (DIR* folder = ::fdopendir(fd)) {
    while (const dirent* entry = ::readdir(folder)) {
      if (const std::string_view child = entry->d_name; child != "." && child != "..") RemoveChild(fd, entry->d_name);
    }
    ::closedir(folder);
  }
  ::unlinkat(parent, name, AT_REMOVEDIR);
}

}  // namespace

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<fs::path> OpenScratch() {
  ASSIGN_OR_RETURN(const fs::path parent, ChoosePrivateFolder());
  ASSIGN_OR_RETURN(const std::string line, ReadFile("/proc/sys/kernel/random/boot_id"));
  const std::string boot(absl::StripAsciiWhitespace(line));
  fs::path folder = parent / (boot + ".1");  // With the version of its layout.
  // On a shared file system, another boot may be another machine's.
  if (::mkdir(folder.c_str(), 0700) == 0 && IsLocal(parent)) {
    for (const std::string& name : NamesIn(parent)) {
      if (!name.starts_with(boot)) RemoveTree(parent / name);
    }
  }
  RETURN_IF_ERROR(CreateFolders(folder));
  return folder;
}

absl::StatusOr<UniqueFd> CreateScratchFile() {
  ASSIGN_OR_RETURN(const fs::path folder, OpenScratch());
  std::string name = folder / "spool-XXXXXX";
  UniqueFd file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file.valid()) return ErrnoError("cannot create a file in " + folder.string());
  ::unlink(name.c_str());
  return file;
}

std::vector<std::string> NamesIn(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    names.push_back(entry->path().filename());
  return names;
}

void RemoveTree(const fs::path& path) { RemoveChild(AT_FDCWD, path.c_str()); }

}  // namespace baton::image
