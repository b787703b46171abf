#include "tools/audit/task_source.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "audit/lab/lab.h"
#include "base/status.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/job/inputs.h"
#include "rollout/job/job.h"
#include "rollout/tasks/harbor/folders.h"
#include "rollout/tasks/tasks.h"
#include "tools/launcher/task_images.h"

namespace baton::audit {

absl::StatusOr<TaskSource> TaskSource::Load(const std::string& path, size_t limit) {
  TaskSource source;
  source.job_ = DefaultJob();
  if (harbor::NamesTasks(path)) {
    proto::Job::DataSet set;
    set.set_path(path);
    set.set_limit(static_cast<int64_t>(limit));
    ASSIGN_OR_RETURN(source.tasks_, harbor::ReadTaskFolders(set));
  } else if (path.ends_with(".toml")) {
    // With this agent the job needs no model, and for training it has all of its tasks.
    proto::Run run;
    ASSIGN_OR_RETURN(*run.mutable_job(), LoadJob(path, {"agent.kind=noop"}, proto::Run::EVAL));
    ASSIGN_OR_RETURN(RunInputs inputs, LoadTasks(run));
    for (proto::RunTask& task : inputs.tasks) {
      CompleteFromRun(inputs.run, source.tasks_.emplace_back(std::move(*task.mutable_task())));
    }
    if (limit > 0 && limit < source.tasks_.size()) source.tasks_.resize(limit);
    *source.job_.mutable_sandbox() = run.job().sandbox();
    *source.job_.mutable_verifier() = run.job().verifier();
    source.job_.mutable_agent()->set_command_timeout(run.job().agent().command_timeout());
  } else {
    ASSIGN_OR_RETURN(source.tasks_, ReadTasks(path, limit));
  }
  std::vector<proto::Task*> tasks;
  tasks.reserve(source.tasks_.size());
  for (proto::Task& task : source.tasks_) tasks.push_back(&task);
  RETURN_IF_ERROR(MakeTaskImages(tasks, {}).status());
  for (size_t i = 0; i < source.tasks_.size(); ++i) source.by_id_.try_emplace(source.tasks_[i].id(), i);
  return source;
}

const proto::Task* TaskSource::Find(const Trajectory& trajectory) const {
  const proto::Task* task = BestMatch(trajectory);
  return task != nullptr && task->harbor().problem().empty() ? task : nullptr;
}

const proto::Task* TaskSource::BestMatch(const Trajectory& trajectory) const {
  if (const auto named = by_id_.find(trajectory.task); named != by_id_.end()) return &tasks_[named->second];
  const auto same_id = by_id_.find(trajectory.id);
  const proto::Task* best = nullptr;
  bool tied = false;
  for (const proto::Task& task : tasks_) {
    if (!absl::StrContains(trajectory.prompt, absl::StripAsciiWhitespace(task.prompt()))) continue;
    if (best != nullptr && task.prompt().size() < best->prompt().size()) continue;
    tied = best != nullptr && task.prompt().size() == best->prompt().size();
    best = &task;
  }
  if (best != nullptr && !tied) return best;
  if (same_id != by_id_.end()) return &tasks_[same_id->second];
  return tasks_.size() == 1 && trajectory.task.empty() ? &tasks_.front() : nullptr;
}

}  // namespace baton::audit
