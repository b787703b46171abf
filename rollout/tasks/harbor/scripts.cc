#include "rollout/tasks/harbor/scripts.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "base/path_set.h"
#include "base/sha256.h"
#include "base/shell_word.h"

namespace baton::harbor {
namespace {

std::string ShellWords(const google::protobuf::RepeatedPtrField<std::string>& words) {
  return absl::StrJoin(words, " ", [](std::string* out, const std::string& word) { *out += ShellWord(word); });
}

// Harbor's container runs the entry point with `sh -c "sleep infinity"`. One that has become that command has nothing
// left to do, and ending it lets a group share the setup. One that never runs its arguments gets five seconds.
std::string StartEntryPoint(const proto::Image& image) {
  if (image.entry_point().empty()) return "";
  return ShellWords(image.entry_point()) + R"bash( sh -c 'echo $$ >/logs/.started; exec sleep infinity' \
  </dev/null >/logs/entry-point.txt 2>&1 &
entry_point=$!
disown
for ((tries = 0; tries < 100; tries++)); do
  [[ -s /logs/.started ]] && break
  kill -0 $entry_point 2>/dev/null || { echo "the image's ENTRYPOINT ended: $(</logs/entry-point.txt)"; exit 1; }
  sleep 0.05
done
if [[ -s /logs/.started && $(</logs/.started) == "$entry_point" ]]; then
  kill -KILL $entry_point
  while kill -0 $entry_point 2>/dev/null; do sleep 0.01; done
fi
)bash";
}

// The record holds only what changed, and a verifier with another image needs its artifacts whole. Changing a file's
// mode to what it is brings it into the record with its time.
std::string RecordArtifacts(const proto::Task& task) {
  const std::string paths = ShellWords(task.artifacts());
  return absl::StrCat("{ chmod -R u+r ", paths, "; find ", paths, " -type l -exec touch -h {} +; } 2>/dev/null || :\n");
}

// Settles the machine's working directory.
std::string EnterWorkdir(const proto::Image& image, proto::TaskMachine& machine) {
  if (machine.workdir().empty()) machine.set_workdir(AbsolutePath(image.folder(), "/"));
  machine.clear_recipe();
  return absl::StrCat("cd ", ShellWord(machine.workdir()), " || exit\n");
}

// The digest makes it a command that only the oracle gives, and so the only one that comes with the files.
std::string SolutionCommand(const proto::HarborTask& harbor) {
  std::string digests;
  for (const proto::TaskFile& file : harbor.solution_files()) digests += Sha256Hex(file.SerializeAsString());
  return absl::StrCat("(. /solution/.environment && /solution/solve.sh) # ", Sha256Hex(digests).substr(0, 16));
}

}  // namespace

std::string AwaitHealth(const Healthcheck& check) {
  return absl::Substitute(R"(failures=0 SECONDS=0
until timeout $1 bash -c $0; do
  if ((SECONDS < $2)); then sleep $3; continue; fi
  ((++failures < $4)) || { echo "the healthcheck failed $$failures times"; exit 1; }
  sleep $5
done
)",
                          ShellWord(check.command), check.timeout, std::lround(check.start_period),
                          check.start_interval, std::lround(check.retries), check.interval);
}

void CompleteTask(const proto::Image& agent, const proto::Image& verifier, proto::Task& task) {
  proto::HarborTask& harbor = *task.mutable_harbor();
  std::string enter = EnterWorkdir(agent, *harbor.mutable_agent());
  for (auto* paths : {task.mutable_artifacts(), harbor.mutable_artifact_excludes()}) {
    for (std::string& path : *paths) path = AbsolutePath(path, harbor.agent().workdir());
  }
  std::string setup = StartEntryPoint(agent) + harbor.agent().healthcheck();
  const bool has_declared_artifacts = task.artifacts_size() > 1;
  if (harbor.has_verifier() && harbor.verifier_image() != task.image() && has_declared_artifacts)
    setup += RecordArtifacts(task);
  if (!setup.empty()) task.set_setup(enter + setup);
  if (!harbor.solution_files().empty()) task.set_solution(SolutionCommand(harbor));

  if (harbor.has_verifier()) {
    enter = EnterWorkdir(verifier, *harbor.mutable_verifier());
    absl::StrAppend(&enter, StartEntryPoint(verifier), harbor.verifier().healthcheck());
  }
  if (harbor.tests_in_image()) enter += "chmod +x /tests/test.sh\n";
  // Without the `exit`, bash would become the script, and nothing would reap what that leaves behind.
  task.set_verify(absl::StrCat(enter, task.verify(), "/tests/test.sh\nexit"));
}

}  // namespace baton::harbor
