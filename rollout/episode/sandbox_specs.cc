#include "rollout/episode/sandbox_specs.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/path_set.h"
#include "rollout/episode/file_changes.h"
#include "rollout/episode/harbor_rules.h"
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
// then no chain of links does. Harbor's reward files are kept out of reach in the same way. A ".." after a name could
// undo a link of the image, so its end is unknown.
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
  if (end == "/logs" || IsWithin(end.native(), "/logs/verifier")) return true;
  return end.relative_path().empty() || std::ranges::any_of(std::array{"tests", "proc", "dev"}, [&](const char* top) {
           return *end.relative_path().begin() == top;
         });
}

proto::SandboxSpec EmptySandbox(const proto::Job& job, const proto::Task& task) {
  const proto::Job::Sandbox& settings = job.sandbox();
  proto::SandboxSpec spec;
  spec.set_image(task.image());
  *spec.mutable_layers() = task.layers();
  if (task.has_network()) spec.mutable_network();
  spec.set_backend(settings.backend());
  spec.set_disk(settings.disk());
  proto::SandboxSpec::CpuClass cpu_class{};
  proto::SandboxSpec::CpuClass_Parse(absl::AsciiStrToUpper(settings.cpu_class()), &cpu_class);
  spec.set_cpu_class(cpu_class);
  spec.set_merge_pages(settings.merge_pages());
  spec.set_idle_pause_seconds(settings.idle_pause());
  spec.set_ttl_seconds(settings.ttl());
  proto::SandboxLimits& limits = *spec.mutable_limits();
  limits.set_memory_bytes(settings.memory_mb() << 20);
  limits.set_disk_bytes(settings.disk_mb() << 20);
  limits.set_pids(settings.pids());
  limits.set_cpus(settings.cpus());
  return spec;
}

// What `results` mean for the task's artifacts, and for the workspace if the task has one.
void AddCarriedFiles(const proto::Task& task, const std::vector<const proto::ExecResult*>& results,
                     proto::SandboxSpec& spec) {
  const auto& excludes = task.harbor().artifact_excludes();
  const PathSet excluded({excludes.begin(), excludes.end()});
  NetChanges carried;
  for (const proto::ExecResult* result : results) {
    for (const proto::FileChange& change : result->changes()) {
      if (excluded.Covers(change.path())) continue;
      if (!task.has_harbor()) Carry(change, kWorkspace, carried);
      for (const std::string& artifact : task.artifacts()) Carry(change, artifact, carried);
    }
  }
  for (proto::FileChange& change : carried.List()) {
    const bool unsafe = change.kind() == proto::FileChange::SYMLINK && MayReachTests(change);
    *spec.add_files() = unsafe ? Deletion(change.path()) : std::move(change);
  }
}

void StartFrom(SetupFrom from, const Rollout& rollout, proto::SandboxSpec& spec) {
  if (from == SetupFrom::kRecord) return MakeRoomFor(rollout.setup_layer, spec);
  spec.set_image(rollout.setup_layer.image());
  spec.clear_layers();
  spec.clear_files();
}

// `results` are the first few of the rollout's.
proto::SandboxSpec SandboxAfter(const std::vector<const proto::ExecResult*>& results, const Rollout& rollout,
                                SetupFrom from, proto::SandboxSpec spec) {
  StartFrom(from, rollout, spec);
  NetChanges changes;
  for (const proto::ExecResult* result : results) {
    if (result->has_shell()) *spec.mutable_shell() = result->shell();
    if (from == SetupFrom::kLayer && result == results.front()) continue;
    for (const proto::FileChange& change : result->changes()) changes.Add(change);
  }
  spec.mutable_files()->MergeFrom(changes.List());
  return spec;
}

}  // namespace

void CompleteFromRun(const proto::Run& run, proto::Task& task) {
  const auto pin = [&](std::string& name) {
    const auto pinned = run.images().find(name);
    if (pinned != run.images().end() && !pinned->second.empty()) name = pinned->second;
  };
  pin(*task.mutable_image());
  if (task.has_harbor()) pin(*task.mutable_harbor()->mutable_verifier_image());
  std::ranges::for_each(*task.mutable_layers(), pin);
  if (task.has_reward_function()) {
    task.mutable_verify_files()->MergeFrom(run.reward_functions().at(task.reward_function()).files());
  }
}

bool HasOwnImage(const proto::Task& task) { return !task.image().empty() || !task.layers().empty(); }

proto::SandboxSpec TaskSandbox(const proto::Job& job, const proto::Task& task) {
  proto::SandboxSpec spec = EmptySandbox(job, task);
  if (task.has_harbor()) UseMachine(task.harbor().agent(), spec);
  for (const proto::TaskFile& file : task.files()) {
    *spec.add_files() = NewFile(absl::StrCat(kWorkspace, "/", file.path()), file.text());
  }
  return spec;
}

proto::SandboxSpec WatchedSandbox(const proto::Job& job, const proto::Task& task) {
  proto::SandboxSpec spec = TaskSandbox(job, task);
  if (job.audit().evidence()) *spec.mutable_watch() = WatchFor(task);
  if (!task.has_harbor()) return spec;
  // Without a watch, the verifier's guard would have to kill the servers that it is to test.
  if (task.shared_verifier()) spec.mutable_watch();
  if (job.agent().kind() == "oracle" && spec.has_watch()) {
    auto& paths = *spec.mutable_watch()->mutable_paths();
    paths.erase(std::remove(paths.begin(), paths.end(), "/solution"), paths.end());
  }
  return spec;
}

void MakeRoomFor(const proto::SetupLayer& layer, proto::SandboxSpec& spec) {
  proto::SandboxLimits& limits = *spec.mutable_limits();
  limits.set_disk_bytes(limits.disk_bytes() + layer.bytes());
  // The disk is granted at most three quarters of the memory.
  limits.set_memory_bytes(limits.memory_bytes() + layer.bytes() / 3 * 4);
}

proto::SandboxSpec StartingSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                   SetupFrom from) {
  std::vector<const proto::ExecResult*> results;
  if (rollout.setup) results.push_back(&*rollout.setup);
  return SandboxAfter(results, rollout, from, WatchedSandbox(job, task));
}

proto::SandboxSpec AgentSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                SetupFrom from) {
  return SandboxAfter(rollout.Results(), rollout, from, WatchedSandbox(job, task));
}

proto::SandboxSpec UntouchedSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                    SetupFrom from) {
  const proto::HarborTask& harbor = task.harbor();
  proto::SandboxSpec spec = harbor.has_verifier() ? EmptySandbox(job, task) : TaskSandbox(job, task);
  if (harbor.has_verifier()) UseMachine(harbor.verifier(), spec);
  if (task.has_reward_function()) {
    spec.set_backend("fncall");
    spec.clear_disk();
  }
  // An agent that filled its own disk must not leave the verifier without room for its tests.
  spec.mutable_limits()->set_disk_bytes(2 * spec.limits().disk_bytes());
  if (harbor.has_verifier()) {
    spec.set_image(harbor.verifier_image());
    spec.clear_layers();
    if (rollout.setup) AddCarriedFiles(task, {&*rollout.setup}, spec);
    return spec;
  }
  StartFrom(from, rollout, spec);
  if (rollout.setup && from == SetupFrom::kRecord) spec.mutable_files()->MergeFrom(rollout.setup->changes());
  return spec;
}

proto::SandboxSpec VerifierSandbox(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                   SetupFrom from) {
  std::vector<const proto::ExecResult*> results = rollout.Results();
  if (rollout.setup) results.erase(results.begin());
  proto::SandboxSpec spec = UntouchedSandbox(job, task, rollout, from);
  AddCarriedFiles(task, results, spec);
  return spec;
}

}  // namespace baton
