#include "sandbox/guest/one_user.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <initializer_list>
#include <string_view>

#include "base/unique_fd.h"
#include "sandbox/guest/files.h"

namespace baton::guest {
namespace {

// Follows none of the image's links, since this process still has its capabilities. An image that is in the way, or has
// the file already, is left as it is.
void AddSetting(std::initializer_list<const char*> folders, const char* name, std::string_view text) {
  UniqueFd at(::open("/", O_PATH | O_CLOEXEC));
  for (const char* folder : folders) {
    ::mkdirat(at.get(), folder, 0755);
    at.Reset(::openat(at.get(), folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  }
  const UniqueFd file(::openat(at.get(), name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  const timespec times[] = {{.tv_sec = 1}, {.tv_sec = 1}};  // So that it makes no two snapshots differ.
  if (file.valid() && WriteBytes(file.get(), text)) ::futimens(file.get(), times);
}

}  // namespace

void AdaptImageToOneUser() {
  if (::access("/usr/bin/apt-get", F_OK) != 0) return;
  AddSetting({"etc", "apt", "apt.conf.d"}, "00baton-one-user",
             "// A sandbox has one user, and apt checks that a change of user has had an effect.\n"
             "APT::Sandbox::User \"root\";\n");
  AddSetting({"etc", "dpkg", "dpkg.cfg.d"}, "baton-one-user",
             "# To sync a file, dpkg opens it for writing, which a read-only mode forbids to a sandbox's root.\n"
             "force-unsafe-io\n");
}

}  // namespace baton::guest
