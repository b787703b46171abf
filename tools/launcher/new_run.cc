#include "tools/launcher/new_run.h"

#include <sys/mman.h>

#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/json.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "model/text/hub.h"
#include "rollout/job/inputs.h"
#include "rollout/job/job.h"
#include "rollout/job/servers.h"
#include "sandbox/backend_names.h"
#include "tools/launcher/run_images.h"
#include "tools/launcher/task_images.h"

namespace baton {
namespace {

// Only a program that links LibTorch knows the architectures. Returns how many positions the model has.
absl::StatusOr<int64_t> CheckModel(const proto::Run& run) {
  const proto::Job& job = run.job();
  std::vector<std::string> argv = {SiblingProgram("baton-model"), "check", run.model_folder()};
  if (job.model().init() == "random") argv.emplace_back("--random-init");
  // On a cluster, this host's memory says nothing of the workers'.
  if (job.worker().ranks() > 1 || job.trainer().ranks() > 1 || job.launcher().kind() != "local")
    argv.emplace_back("--divided");
  if (run.kind() == proto::Run::TRAIN && !job.trainer().external()) {
    const bool lora = job.train().lora().rank() > 0;
    argv.insert(argv.end(), {"--train", lora ? "lora" : "full"});
    for (const std::string& target : job.train().lora().targets()) argv.push_back("--lora-target=" + target);
    if (!lora && job.train().kl_weight() > 0) argv.emplace_back("--reference");
  }
  const UniqueFd errors(::memfd_create("errors", MFD_CLOEXEC));
  ASSIGN_OR_RETURN(const CapturedOutput result, RunAndCapture({.argv = argv, .stderr_fd = errors.get()}));
  if (result.exit_code == 0) {
    ASSIGN_OR_RETURN(const Json facts, ParseJson(result.output));
    return facts.at("max_positions").get<int64_t>();
  }
  ::lseek(errors.get(), 0, SEEK_SET);
  ASSIGN_OR_RETURN(const std::string text, ReadAll(errors.get()));
  const std::string_view cause = absl::StripPrefix(absl::StripAsciiWhitespace(text), "baton: ");
  if (result.exit_code == kExitBadInput) return BadInput(cause);
  return absl::InternalError(absl::StrCat("checking the model ended with status ", result.exit_code, ": ", cause));
}

absl::Status CheckTasksFitDisk(const RunInputs& inputs) {
  for (const proto::RunTask& entry : inputs.tasks) {
    const proto::Task& task = entry.task();
    const std::string place = absl::StrCat(entry.data_set(), ": task ", task.id());
    if (!task.image().empty() || !task.layers().empty() || task.has_harbor()) {
      return BadInput(place, " has an image or layers, and sandbox.disk takes their place");
    }
    if (!task.artifacts().empty() && !task.shared_verifier()) {
      return BadInput(
          place,
          " has artifacts, and of sandbox.disk only /workspace reaches a verifier; give it \"verifier\": \"shared\"");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RunInputs> PrepareRun(proto::Job job, proto::Run::Kind kind) {
  proto::Run run;
  run.set_kind(kind);
  *run.mutable_job() = std::move(job);
  // The tasks come first: a mistake in them should not wait for a download.
  ASSIGN_OR_RETURN(RunInputs inputs, LoadTasks(std::move(run)));
  RETURN_IF_ERROR(RequireTaskImages(TasksOf(inputs)));
  RETURN_IF_ERROR(PinImages(inputs));
  RETURN_IF_ERROR(PrepareMachines(inputs));
  RETURN_IF_ERROR(PrepareModel(inputs));
  return inputs;
}

absl::Status PrepareMachines(const RunInputs& inputs) {
  const proto::Job::Sandbox& settings = inputs.run.job().sandbox();
  if (!settings.disk().empty()) RETURN_IF_ERROR(CheckTasksFitDisk(inputs));
  if (!sandbox::IsMachineBackend(settings.backend()) || !settings.service().empty()) return absl::OkStatus();
  if (std::error_code ignored; !settings.disk().empty() && !fs::is_regular_file(settings.disk(), ignored)) {
    return BadInput("sandbox.disk: ", settings.disk(), " is not a file");
  }
  // It says for itself what it fetches, whether machines are emulated, and what fails.
  ASSIGN_OR_RETURN(const CapturedOutput result, RunAndCapture({.argv = {SiblingProgram("baton-sandbox"), "machines"}}));
  if (result.exit_code == 0) return absl::OkStatus();
  return absl::FailedPreconditionError("cannot use sandbox.backend \"" + settings.backend() + "\" here");
}

absl::Status PrepareModel(RunInputs& inputs) {
  if (UsesEndpoint(inputs.run.job())) return CheckImagesAreTaken(inputs);
  if (!NeedsModel(inputs.run.job())) return absl::OkStatus();
  const proto::Job::Model& model = inputs.run.job().model();
  const ModelFiles needed = model.init() == "random" ? ModelFiles::kTokenizer : ModelFiles::kWeights;
  ASSIGN_OR_RETURN(const fs::path folder, ResolveModel(model.path(), needed));
  inputs.run.set_model_folder(fs::weakly_canonical(folder));
  ASSIGN_OR_RETURN(const int64_t positions, CheckModel(inputs.run));
  RETURN_IF_ERROR(CheckImagesAreTaken(inputs));
  if (proto::Job::Agent& agent = *inputs.run.mutable_job()->mutable_agent(); agent.max_context() > positions) {
    std::fprintf(stderr, "agent.max_context is lowered to the model's %ld positions\n", positions);
    agent.set_max_context(positions);
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ChatFormat> format, LoadChatFormat(inputs.run));
  RETURN_IF_ERROR(CheckToolsCanBeCalled(inputs, *format));
  if (WarmStartSteps(inputs.run) > 0) {
    ASSIGN_OR_RETURN(inputs.demonstrations, LoadWarmStart(inputs, *format));
    inputs.run.set_demonstrations(std::ssize(inputs.demonstrations));
  }
  return absl::OkStatus();
}

absl::Status CheckUnused(const RunFolder& folder) {
  std::error_code error;
  if (!fs::exists(fs::symlink_status(folder.root, error))) return absl::OkStatus();
  if (fs::exists(folder.ledger(), error)) {
    return BadInput(folder.root.string(), " already holds a run; `baton resume` continues it, or choose another --out");
  }
  for (const fs::path& entry : fs::directory_iterator(folder.root, error)) {
    // A launcher that was killed while creating a run leaves only these.
    const bool is_unused_copy =
        entry == folder.checkpoints() &&
        std::vector<fs::path>(fs::directory_iterator(entry, error), {}) == std::vector{folder.branch_point()};
    if (!is_unused_copy && entry != folder.lock() && entry != folder.ledger().string() + ".partial") {
      return BadInput(folder.root.string(), " is not empty; choose another --out");
    }
  }
  return error ? BadInput("cannot use ", folder.root.string(), " for a run: ", error.message()) : absl::OkStatus();
}

RunFolder DefaultRunFolder(const fs::path& job_file) {
  const std::string stem = fs::path("runs") / job_file.stem();
  fs::path root = stem;
  std::error_code ignored;
  for (int number = 2; fs::exists(root, ignored); ++number) root = absl::StrCat(stem, "-", number);
  return {root};
}

absl::StatusOr<RunLock> LockNewRun(const RunFolder& folder) {
  if (const absl::Status created = CreateFolders(folder.root); !created.ok()) return BadInput(created.message());
  ASSIGN_OR_RETURN(RunLock lock, RunLock::Acquire(folder));
  RETURN_IF_ERROR(CheckUnused(folder));  // Again, now that no other launcher can be creating it.
  std::error_code ignored;
  fs::remove_all(folder.branch_point(), ignored);
  RETURN_IF_ERROR(SyncPath(fs::absolute(folder.root) / ".."));
  return lock;
}

}  // namespace baton
