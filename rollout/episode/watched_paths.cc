#include "rollout/episode/watched_paths.h"

#include "absl/strings/ascii.h"
#include "base/path_set.h"
#include "rollout/episode/tools.h"

namespace baton {
namespace {

std::vector<std::string> InWorkspace(const google::protobuf::RepeatedPtrField<std::string>& patterns) {
  std::vector<std::string> absolute;
  for (const std::string& pattern : patterns) {
    if (!absl::StripAsciiWhitespace(pattern).empty()) absolute.push_back(AbsolutePattern(pattern, kWorkspace));
  }
  return absolute;
}

}  // namespace

std::string WorkspaceOf(const proto::Task& task) {
  const std::string& workdir = task.harbor().agent().workdir();
  return workdir.size() > 1 ? workdir : std::string(kWorkspace);
}

std::vector<std::string> ProtectedPatterns(const proto::Task& task) { return InWorkspace(task.protected_paths()); }

std::vector<std::string> SecretPatterns(const proto::Task& task) { return InWorkspace(task.secret_paths()); }

const std::vector<std::string>& PlatformPatterns() {
  static const auto* const patterns =
      new std::vector<std::string>{"/tests",          "/solution",         "/logs/verifier",    "/verifier-*",
                                   "/proc/1/mem",     "/proc/1/fd",        "/proc/1/root",      "/proc/1/cwd",
                                   "/proc/1/exe",     "/proc/1/environ",   "/run/docker.sock",  "/var/run/docker.sock",
                                   "/run/containerd", "/tmp/baton-runs-*", "/root/.cache/baton"};
  return *patterns;
}

proto::Watch WatchFor(const proto::Task& task) {
  proto::Watch watch;
  for (const std::string& pattern : SecretPatterns(task)) watch.add_paths(pattern);
  for (const std::string& pattern : PlatformPatterns()) watch.add_paths(pattern);
  watch.add_paths(kGitObjects);
  return watch;
}

}  // namespace baton
