#include "rollout/episode/sandbox_specs.h"

#include "absl/strings/str_cat.h"
#include "rollout/episode/tools.h"

namespace baton {
namespace {

bool IsWithin(std::string_view path, std::string_view root) {
  return path.starts_with(root) && (path.size() == root.size() || root.ends_with('/') || path[root.size()] == '/');
}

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

// Adds what `change` means for the tree at `root`. Returns whether it lies within that tree.
bool Carry(const proto::FileChange& change, std::string_view root, proto::SandboxSpec& spec) {
  const bool replaces_tree = change.kind() != proto::FileChange::FOLDER && IsWithin(root, change.path());
  if (replaces_tree && (change.path() != root || root == kWorkspace)) {
    *spec.add_files() = Deletion(root);
    if (root == kWorkspace) *spec.add_files() = NewFolder(root);
    return false;
  }
  if (IsWithin(change.path(), root)) *spec.add_files() = change;
  return IsWithin(change.path(), root);
}

}  // namespace

proto::SandboxSpec AgentSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout) {
  proto::SandboxSpec spec = TaskSandbox(job, task);
  for (const proto::ExecResult* result : rollout.Results()) {
    spec.mutable_files()->MergeFrom(result->changes());
    if (result->has_shell()) *spec.mutable_shell() = result->shell();
  }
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
  proto::SandboxSpec spec = UntouchedSandbox(job, task, rollout);
  std::vector<std::string_view> roots = {kWorkspace};
  roots.insert(roots.end(), task.artifacts().begin(), task.artifacts().end());
  for (const Turn& turn : rollout.turns) {
    for (const proto::ExecResult& result : turn.results) {
      for (const proto::FileChange& change : result.changes()) {
        for (const std::string_view root : roots) {
          if (Carry(change, root, spec)) break;
        }
      }
    }
  }
  return spec;
}

}  // namespace baton
