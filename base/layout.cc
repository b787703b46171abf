#include "base/layout.h"

#include <cstdlib>

namespace baton {
namespace {

std::filesystem::path PathFromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

std::filesystem::path SiblingProgram(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

std::filesystem::path CacheFolder() {
  if (auto folder = PathFromEnvironment("BATON_CACHE"); !folder.empty()) return folder;
  if (auto folder = PathFromEnvironment("XDG_CACHE_HOME"); !folder.empty()) return folder / "baton";
  return PathFromEnvironment("HOME") / ".cache/baton";
}

}  // namespace baton
