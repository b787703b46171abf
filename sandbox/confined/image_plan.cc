#include "sandbox/confined/image_plan.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <string_view>

#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton::confined {
namespace {

// Tasks rarely write to these. Any other folder may hold a task's repository, and is copied whatever its size.
constexpr std::string_view kSystemFolders[] = {"bin", "lib", "lib32", "lib64", "libx32",
                                               "nix", "opt", "sbin",  "usr",   "var"};
constexpr size_t kMostCopiedSystemEntries = 200;
constexpr int64_t kMostCopiedSystemBytes = 1 << 20;
constexpr size_t kLongestImagePath = 3000;  // Leaves room for a layer's own path within PATH_MAX.

// What the layers have at one path.
struct Merged {
  struct stat info{};                // Of the topmost.
  std::vector<std::string> sources;  // Top first. Only folders have more than one.
  bool closed = false;               // Lower layers add nothing.
};

absl::StatusOr<std::map<std::string, Merged>> MergeFolders(const std::vector<std::string>& folders) {
  std::map<std::string, Merged> children;
  for (const std::string& folder : folders) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      Merged& child = children[entry->path().filename()];
      if (child.closed) continue;
      const char* path = entry->path().c_str();
      struct stat info{};
      if (::lstat(path, &info) != 0) return ErrnoError(absl::StrCat("cannot read ", path));
      // The form that an unpacked layer gives a whiteout where its file system refuses the device.
      if (S_ISREG(info.st_mode) && info.st_size == 0 && ::lgetxattr(path, "user.overlay.whiteout", nullptr, 0) >= 0)
        info.st_mode = S_IFCHR;
      if (child.sources.empty()) child.info = info;
      if (child.sources.empty() || S_ISDIR(info.st_mode)) child.sources.emplace_back(path);
      char mark = 0;
      child.closed = !S_ISDIR(info.st_mode) || (::lgetxattr(path, "user.overlay.opaque", &mark, 1) == 1 && mark == 'y');
    }
    if (error) return absl::InternalError(absl::StrCat("cannot list ", folder, ": ", error.message()));
  }
  return children;
}

// One name at the top of the image, with all below it.
struct Subtree {
  std::vector<ImageEntry> entries;
  int64_t bytes = 0;
  std::string fingerprint;

  absl::Status Add(const std::string& path, const Merged& merged) {
    const struct stat& info = merged.info;
    if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode)) return absl::OkStatus();
    if (path.size() > kLongestImagePath) {
      return BadInput("the image has a path of more than ", kLongestImagePath, " bytes below /", path.substr(0, 100));
    }
    ImageEntry entry{path, merged.sources.front(), info.st_mode, S_ISREG(info.st_mode) ? info.st_size : 0,
                     info.st_mtim};
    if (std::error_code error; S_ISLNK(info.st_mode)) {
      entry.source = fs::read_symlink(entry.source, error);
      if (error) return absl::InternalError(absl::StrCat("cannot read the image's /", path, ": ", error.message()));
    }
    bytes += entry.size;
    absl::StrAppend(&fingerprint, path.size(), " ", path, " ", info.st_dev, " ", info.st_ino, " ", info.st_ctim.tv_sec,
                    " ", info.st_ctim.tv_nsec, "\n");
    entries.push_back(std::move(entry));
    if (!S_ISDIR(info.st_mode)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto children, MergeFolders(merged.sources));
    for (const auto& [name, child] : children) RETURN_IF_ERROR(Add(absl::StrCat(path, "/", name), child));
    return absl::OkStatus();
  }
};

}  // namespace

absl::StatusOr<ImagePlan> PlanImage(const std::vector<fs::path>& layers) {
  ASSIGN_OR_RETURN(auto top, MergeFolders({layers.rbegin(), layers.rend()}));
  top.erase("dev");
  top.erase("proc");
  // As in a container, these hide anything else that the image has in their place.
  for (const auto& [name, mode] : {std::pair{"tmp", 01777}, {"workspace", 0755}}) {
    Merged& folder = top[name];
    if (!S_ISDIR(folder.info.st_mode)) folder.sources.clear();
    folder.info.st_mode = S_IFDIR | mode;
  }
  ImagePlan plan;
  // Nothing in the scratch folder is synced, so none of it is trusted after a reboot.
  std::string fingerprints = ReadFile("/proc/sys/kernel/random/boot_id").value_or("");
  for (const auto& [name, merged] : top) {
    Subtree tree;
    if (merged.sources.empty()) {
      tree.entries.push_back({.path = name, .mode = merged.info.st_mode});
    } else {
      RETURN_IF_ERROR(tree.Add(name, merged));
    }
    const bool is_big = tree.entries.size() > kMostCopiedSystemEntries || tree.bytes > kMostCopiedSystemBytes;
    const bool is_shared = is_big && S_ISDIR(merged.info.st_mode) && std::ranges::count(kSystemFolders, name) > 0;
    std::ranges::move(tree.entries, std::back_inserter(is_shared ? plan.shared : plan.copied));
    if (is_shared) {
      plan.shared_folders.push_back(name);
      fingerprints += Sha256Hex(tree.fingerprint);
    } else {
      plan.copied_bytes += tree.bytes;
    }
  }
  plan.shared_key = Sha256Hex(fingerprints).substr(0, 32);
  return plan;
}

}  // namespace baton::confined
