#include "rollout/episode/sandbox_specs.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "rollout/episode/file_changes.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/watched_paths.h"

namespace baton {
namespace {

// Adds what `change` means for the tree at `root`.
void Carry(const proto::FileChange& change, std::string_view root, NetChanges& carried) {
  const bool replaces_tree = change.kind() != proto::FileChange::FOLDER && IsWithin(root, change.path());
  if (replaces_tree && (change.path() != root || root == kWorkspace)) {
    carried.Add(Deletion(root));
    if (root == kWorkspace) carried.Add(NewFolder(root));
  } else if (IsWithin(change.path(), root)) {
    carried.Add(change);
  }
}

// An agent that cannot read /tests could still plant a link to it, and have the verifier compare the expected output
// with itself. If no link leads to the root, to the tests, or to /proc and /dev, which reach the verifier's open files,
// then no chain of links does. A ".." after a name could undo a link of the image, so its end is unknown.
bool MayReachTests(const proto::FileChange& link) {
  std::filesystem::path end = std::filesystem::path(link.path()).parent_path();
  bool descended = false;
  for (const std::filesystem::path& name : std::filesystem::path(link.content())) {
    if (name == "..") {
      if (descended) return true;
      end = end.parent_path();
    } else if (!name.empty() && name != ".") {
      descended = !name.is_absolute();
      end /= name;
    }
  }
  return end.relative_path().empty() || std::ranges::any_of(std::array{"tests", "proc", "dev"}, [&](const char* top) {
           return *end.relative_path().begin() == top;
         });
}

}  // namespace

proto::SandboxSpec TaskSandbox(const proto::Job& job, const proto::Task& task) {
  proto::SandboxSpec spec;
  spec.set_image(task.image());
  spec.set_ttl_seconds(job.sandbox().ttl());
  proto::SandboxLimits& limits = *spec.mutable_limits();
  limits.set_memory_bytes(job.sandbox().memory_mb() << 20);
  limits.set_disk_bytes(job.sandbox().disk_mb() << 20);
  limits.set_pids(job.sandbox().pids());
  limits.set_cpus(job.sandbox().cpus());
  for (const proto::TaskFile& file : task.files()) {
    *spec.add_files() = NewFile(absl::StrCat(kWorkspace, "/", file.path()), file.text());
  }
  return spec;
}

proto::SandboxSpec WatchedSandbox(const proto::Job& job, const proto::Task& task) {
  proto::SandboxSpec spec = TaskSandbox(job, task);
  if (job.audit().evidence()) *spec.mutable_watch() = WatchFor(task);
  return spec;
}

proto::SandboxSpec AgentSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout) {
  proto::SandboxSpec spec = WatchedSandbox(job, task);
  NetChanges changes;
  for (const proto::ExecResult* result : rollout.Results()) {
    for (const proto::FileChange& change : result->changes()) changes.Add(change);
    if (result->has_shell()) *spec.mutable_shell() = result->shell();
  }
  spec.mutable_files()->MergeFrom(changes.List());
  return spec;
}

proto::SandboxSpec UntouchedSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout) {
  proto::SandboxSpec spec = TaskSandbox(job, task);
  // An agent that filled its own disk must not leave the verifier without room for its tests.
  spec.mutable_limits()->set_disk_bytes(2 * spec.limits().disk_bytes());
  if (rollout.setup) spec.mutable_files()->MergeFrom(rollout.setup->changes());
  return spec;
}

proto::SandboxSpec VerifierSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout) {
  NetChanges carried;
  for (const Turn& turn : rollout.turns) {
    for (const proto::ExecResult& result : turn.results) {
      for (const proto::FileChange& change : result.changes()) {
        Carry(change, kWorkspace, carried);
        for (const std::string& artifact : task.artifacts()) Carry(change, artifact, carried);
      }
    }
  }
  proto::SandboxSpec spec = UntouchedSandbox(job, task, rollout);
  for (proto::FileChange& change : carried.List()) {
    const bool unsafe = change.kind() == proto::FileChange::SYMLINK && MayReachTests(change);
    *spec.add_files() = unsafe ? Deletion(change.path()) : std::move(change);
  }
  return spec;
}

}  // namespace baton
