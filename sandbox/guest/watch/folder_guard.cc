#include "sandbox/guest/watch/folder_guard.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <optional>

#include "sandbox/guest/process_table.h"
#include "sandbox/guest/watch/openat2.h"
#include "sandbox/guest/watch/path_lookup.h"

namespace baton::guest {
namespace {

std::vector<PathArgument> ChangedPaths(const HeldCall& call, Caller& caller) {
  const auto [a, b, c, d, e, f] = call.arguments;
  constexpr auto kHere = static_cast<uint64_t>(AT_FDCWD);
  const auto name = [&](uint64_t folder, uint64_t address, bool follow_last_link = false) {
    return PathArgument{static_cast<int>(folder), caller.ReadString(address, PATH_MAX).value_or(""), follow_last_link};
  };
  const auto opened = [&](uint64_t folder, uint64_t address, const OpenHow& how) -> std::vector<PathArgument> {
    if ((how.flags & (O_ACCMODE | O_CREAT | O_TRUNC)) == 0) return {};
    PathArgument path = name(folder, address, /*follow_last_link=*/true);
    path.folder_is_root = (how.resolve & kResolveInRoot) != 0;
    return {path};
  };
  switch (call.number) {
    case SYS_open:
      return opened(kHere, a, {.flags = b});
    case SYS_openat:
      return opened(a, b, {.flags = c});
    case SYS_creat:
      return opened(kHere, a, {.flags = O_CREAT});
    case kOpenat2Call: {
      OpenHow how{.flags = O_CREAT};
      caller.Read(c, &how, sizeof how);
      return opened(a, b, how);
    }
    case SYS_rename:
    case SYS_link:
      return {name(kHere, a), name(kHere, b)};
    case SYS_renameat:
    case SYS_renameat2:
      return {name(a, b), name(c, d)};
    case SYS_linkat:
      return {name(a, b, (e & AT_SYMLINK_FOLLOW) != 0), name(c, d)};
    case SYS_symlink:
      return {name(kHere, b)};
    case SYS_symlinkat:
      return {name(b, c)};
    default:
      return {};
  }
}

}  // namespace

bool FolderGuard::Forbids(const HeldCall& call, Caller& caller) const {
  if (folders.empty()) return false;
  const auto is_guarded = [&](const PathArgument& argument) {
    const std::string path = LookUp(caller, argument).path + '/';
    return path != "/" && std::ranges::any_of(folders, [&](const std::string& folder) {
             return path.starts_with(folder + '/') || folder.starts_with(path);
           });
  };
  return std::ranges::any_of(ChangedPaths(call, caller), is_guarded) && !IsInTreeOf(owner, caller.Process());
}

}  // namespace baton::guest
