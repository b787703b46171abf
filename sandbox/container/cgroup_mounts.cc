#include "sandbox/container/cgroup_mounts.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace baton::container {
namespace {

using Words = std::vector<std::string_view>;

std::filesystem::path Unescape(std::string_view field) {
  return absl::StrReplaceAll(field, {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

// `line` is "ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS".
std::optional<CgroupMount> MatchMount(std::string_view line, std::string_view controllers, std::string_view cgroup) {
  const Words fields = absl::StrSplit(line, ' ');
  constexpr size_t kFewestFields = 10;
  if (fields.size() < kFewestFields) return std::nullopt;
  CgroupMount mount{.v2 = controllers.empty(), .controllers = absl::StrSplit(controllers, ',', absl::SkipEmpty())};
  const Words options = absl::StrSplit(fields.back(), ',');
  if (fields[fields.size() - 3] != (mount.v2 ? "cgroup2" : "cgroup")) return std::nullopt;
  if (!mount.v2 && std::ranges::count(options, mount.controllers.front()) == 0) return std::nullopt;
  const std::filesystem::path below = std::filesystem::path(cgroup).lexically_relative(Unescape(fields[3]));
  if (below.empty() || *below.begin() == "..") return std::nullopt;
  mount.top = Unescape(fields[4]);
  mount.own = below == "." ? mount.top : mount.top / below;
  return mount;
}

}  // namespace

std::vector<CgroupMount> ParseCgroupMounts(std::string_view cgroups, std::string_view mountinfo) {
  std::vector<CgroupMount> mounts;
  for (const std::string_view membership : absl::StrSplit(cgroups, '\n')) {
    const Words fields = absl::StrSplit(membership, absl::MaxSplits(':', 2));  // ID:CONTROLLERS:PATH
    if (fields.size() != 3) continue;
    for (const std::string_view line : absl::StrSplit(mountinfo, '\n')) {
      if (std::optional<CgroupMount> mount = MatchMount(line, fields[1], fields[2])) {
        mounts.push_back(*std::move(mount));
        break;
      }
    }
  }
  return mounts;
}

}  // namespace baton::container
