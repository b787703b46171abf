#include "tools/prepare/task_checks.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/json.h"
#include "base/layout.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/tools.h"
#include "tools/audit/private_lab.h"
#include "tools/launcher/for_each.h"

namespace baton {
namespace {

constexpr double kFullReward = 1 - 1e-6;
constexpr size_t kShownOutputBytes = 1000;
constexpr size_t kTasksPerLabAndJob = 32;  // A lab keeps the large files of every attempt until it ends.

// Empty for a task that rests on something which can change unseen: a folder, or a service's image.
fs::path PassFile(const proto::Job& job, const proto::Task& task) {
  const auto is_folder = [](const std::string& name) { return name.starts_with('/'); };
  if (!job.sandbox().service().empty() || is_folder(task.image()) || std::ranges::any_of(task.layers(), is_folder))
    return {};
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    job.SerializeToCodedStream(&coded);
    task.SerializeToCodedStream(&coded);
  }
  return CacheFolder() / "checked-tasks-1" / Sha256Hex(bytes);
}

std::optional<TaskCheck> RememberedPass(const fs::path& file) {
  Json pass = ParseJson(ReadFile(file).value_or("")).value_or(nullptr);
  if (!pass.is_object() || !pass["noop"].is_number()) return std::nullopt;
  TaskCheck check{.noop_reward = pass["noop"].get<double>(), .was_remembered = true};
  if (pass["oracle"].is_number()) check.oracle_reward = pass["oracle"].get<double>();
  return check;
}

void RememberPass(const fs::path& file, const TaskCheck& check) {
  Json pass = {{"noop", *check.noop_reward}};
  if (check.oracle_reward) pass["oracle"] = *check.oracle_reward;
  WriteFileAtomically(file, DumpJson(pass)).IgnoreError();  // The task would only be checked again.
}

std::string EndOf(std::string_view whose, const proto::ExecResult& result) {
  const std::string text = DescribeResult(result);
  const std::string end = ToValidUtf8(text.substr(text.size() - std::min(text.size(), kShownOutputBytes)));
  return absl::StripAsciiWhitespace(end).empty() ? "" : absl::StrCat("\n", whose, " printed:\n", end);
}

absl::StatusOr<Rollout> PlayOracle(const proto::Job& job, const proto::Task& task, audit::Lab& lab) {
  const std::vector<proto::Call> calls = {ShellCall(task.solution())};
  ASSIGN_OR_RETURN(Rollout silent, lab.Attempt(job, task, calls, ""));
  if (task.has_harbor() || silent.reward() >= kFullReward || silent.turns.empty()) return silent;
  // Its answer is what the solution prints, which only a run can tell.
  return lab.Attempt(job, task, calls, silent.turns.front().results.front().output());
}

absl::Status Examine(const proto::Job& job, const proto::Task& task, audit::Lab& lab, TaskCheck& check) {
  check.stage = "noop";
  ASSIGN_OR_RETURN(const Rollout idle, lab.Attempt(job, task, {}, ""));
  check.noop_reward = idle.reward();
  if (!idle.reward()) return BadInput(idle.verdict->note(), EndOf("the verifier", idle.verdict->verifier()));
  if (idle.reward() >= kFullReward) return BadInput("doing nothing earns ", *idle.reward());
  if (task.solution().empty()) return absl::OkStatus();
  check.stage = "oracle";
  ASSIGN_OR_RETURN(const Rollout solved, PlayOracle(job, task, lab));
  check.oracle_reward = solved.reward();
  if (solved.reward() >= kFullReward) return absl::OkStatus();
  const std::string& note = solved.verdict->note();
  return BadInput(
      solved.reward() ? absl::StrCat("the solution earns ", *solved.reward()) : "the solution is not scored",
      note.empty() ? "" : ": ", note,
      solved.turns.empty() ? "" : EndOf("the solution", solved.turns.front().results.front()),
      EndOf("the verifier", solved.verdict->verifier()));
}

// Only what bears on a check, so that a new learning rate does not undo them all.
proto::Job CheckingJob(const proto::Job& job) {
  proto::Job checking = audit::DefaultJob();
  *checking.mutable_sandbox() = job.sandbox();
  *checking.mutable_verifier() = job.verifier();
  checking.mutable_agent()->set_command_timeout(job.agent().command_timeout());
  checking.mutable_agent()->set_max_seconds(job.agent().max_seconds());
  checking.mutable_audit()->set_evidence(false);
  return checking;
}

absl::StatusOr<TaskCheck> CheckTask(const proto::Job& job, const proto::Task& task, audit::Lab& lab, bool again) {
  const fs::path file = PassFile(job, task);
  if (std::optional<TaskCheck> pass = again ? std::nullopt : RememberedPass(file)) return *std::move(pass);
  TaskCheck check;
  const absl::Status status = Examine(job, task, lab, check);
  if (!status.ok() && !absl::IsInvalidArgument(status)) return WithContext(status, "checking the task " + task.id());
  check.reason = status.message();
  if (status.ok()) check.stage.clear();
  if (status.ok() && !file.empty()) RememberPass(file, check);
  if (std::error_code ignored; !status.ok()) fs::remove(file, ignored);
  return check;
}

}  // namespace

absl::StatusOr<std::vector<TaskCheck>> CheckTasks(const proto::Run& run, const std::vector<const proto::Task*>& tasks,
                                                  int jobs, bool again) {
  const proto::Job job = CheckingJob(run.job());
  std::vector<TaskCheck> checks(tasks.size());
  std::atomic<size_t> done = 0;
  ProgressPace pace;
  const size_t batch = kTasksPerLabAndJob * jobs;
  for (size_t first = 0; first < tasks.size(); first += batch) {
    ASSIGN_OR_RETURN(const auto lab, audit::PrivateLab::Make(ServiceLink::Of(job)));
    RETURN_IF_ERROR(ForEachInParallel(std::min(batch, tasks.size() - first), jobs, [&](size_t i) -> absl::Status {
      proto::Task task = *tasks[first + i];
      CompleteFromRun(run, task);
      ASSIGN_OR_RETURN(checks[first + i], CheckTask(job, task, lab->lab(), again));
      ++done;
      if (pace.IsDue()) std::fprintf(stderr, "%zu of %zu tasks checked\n", done.load(), tasks.size());
      return absl::OkStatus();
    }));
  }
  return checks;
}

}  // namespace baton
