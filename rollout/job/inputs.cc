#include "rollout/job/inputs.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/files.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "rollout/episode/tools.h"
#include "rollout/job/exclusions.h"
#include "rollout/job/job.h"
#include "rollout/job/row_layout.h"
#include "rollout/job/servers.h"
#include "rollout/scheduler/epoch_order.h"
#include "rollout/tasks/demonstrations.h"
#include "rollout/tasks/harbor/folders.h"
#include "rollout/tasks/scripts.h"
#include "rollout/tasks/tasks.h"

namespace baton {
namespace {

using DataSets = google::protobuf::RepeatedPtrField<proto::Job::DataSet>;
using TaskList = std::vector<proto::RunTask>;

std::string OutputName(const std::string& command) { return absl::StrCat("the output of `", command, "`"); }

absl::StatusOr<std::string> Generate(const std::string& command, const fs::path& folder) {
  absl::StatusOr<CapturedOutput> result = RunAndCapture({.argv = {"/bin/sh", "-c", command}, .folder = folder});
  if (!result.ok()) return BadInput("`", command, "` in ", folder.string(), ": ", result.status().message());
  if (result->exit_code != 0) return BadInput("`", command, "` exited with status ", result->exit_code);
  return WithContext(DecodeText(std::move(result->output)), OutputName(command));
}

bool IsHarbors(const proto::Job::DataSet& set) { return set.command().empty() && harbor::NamesTasks(set.path()); }

std::string NameOf(const proto::Job::DataSet& set) {
  if (!set.name().empty()) return set.name();
  if (!set.command().empty()) return "generated";
  return IsHarbors(set) ? harbor::RootOf(set.path()).filename() : fs::path(set.path()).stem();
}

// verl's layout has gsm8k/train.parquet beside math/train.parquet.
std::string NameAmong(const DataSets& sets, const proto::Job::DataSet& set) {
  std::string name = NameOf(set);
  const auto clashes = [&](const auto& other) { return other.path() != set.path() && NameOf(other) == name; };
  if (!set.name().empty() || set.path().empty() || std::ranges::none_of(sets, clashes)) return name;
  return fs::path(set.path()).parent_path().filename() / name;
}

absl::Status Exclude(const proto::Job::DataSet& set, const std::string& name, std::vector<proto::Task>& tasks) {
  if (set.exclude().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::set<std::string> ids, ReadExclusions(set.exclude(), name));
  std::erase_if(tasks, [&](const proto::Task& task) { return ids.contains(task.id()); });
  return tasks.empty() ? BadInput(set.exclude(), " excludes every task of ", name) : absl::OkStatus();
}

absl::StatusOr<std::vector<proto::Task>> LoadDataSet(const proto::Job::DataSet& set, proto::Run& run) {
  if (IsHarbors(set)) {
    RETURN_IF_ERROR(WithContext(RefuseRowKeys(set), NameOf(set)));
    return harbor::ReadTaskFolders(set);
  }
  RETURN_IF_ERROR(WithContext(harbor::RefuseItsKeys(set), NameOf(set)));
  ASSIGN_OR_RETURN(const RowLayout layout, LoadRowLayout(set, run));
  if (set.command().empty()) return ReadTasks(set.path(), set.limit(), layout);
  ASSIGN_OR_RETURN(const std::string text, Generate(set.command(), set.folder()));
  return ParseTasks(text, OutputName(set.command()), set.limit(), set.folder(), layout);
}

absl::StatusOr<std::vector<TaskList>> LoadDataSets(const DataSets& sets, proto::Run& run) {
  std::vector<TaskList> lists;
  for (const proto::Job::DataSet& set : sets) {
    ASSIGN_OR_RETURN(std::vector<proto::Task> tasks, LoadDataSet(set, run));
    const std::string name = NameAmong(sets, set);
    RETURN_IF_ERROR(Exclude(set, name, tasks));
    TaskList& list = lists.emplace_back();
    for (proto::Task& task : tasks) {
      proto::RunTask& entry = list.emplace_back();
      *entry.mutable_task() = std::move(task);
      entry.set_data_set(name);
    }
  }
  return lists;
}

// Takes `count` tasks out of `lists`, and returns those of each. The choice ignores the job's seed, so that runs with
// different seeds compare.
absl::StatusOr<std::vector<TaskList>> HoldOut(int64_t count, std::vector<TaskList>& lists) {
  std::vector<TaskList> held_out(lists.size());
  if (count == 0) return held_out;
  const int64_t total = std::ranges::distance(std::views::join(lists));
  if (count >= total)
    return BadInput("eval.holdout is ", count, ", which leaves none of the ", total, " tasks to train on");
  EpochOrder order(total, /*seed=*/0);
  std::vector<bool> chosen(total);
  for (int64_t i = 0; i < count; ++i) chosen[order.At(i)] = true;
  int64_t index = 0;
  for (size_t i = 0; i < lists.size(); ++i) {
    for (proto::RunTask& task : std::exchange(lists[i], {})) {
      (chosen[index++] ? held_out : lists)[i].push_back(std::move(task));
    }
  }
  return held_out;
}

// Returns how many tasks were added.
int64_t AddTasks(std::vector<TaskList> lists, TaskList& tasks, google::protobuf::RepeatedField<int64_t>& sizes) {
  const int64_t before = std::ssize(tasks);
  for (TaskList& list : lists) {
    sizes.Add(std::ssize(list));
    std::ranges::move(list, std::back_inserter(tasks));
  }
  return std::ssize(tasks) - before;
}

absl::Status AttachScripts(const std::string& path, std::vector<proto::RunTask>& tasks) {
  ASSIGN_OR_RETURN(const ScriptsByTask scripts, ReadScripts(path));
  bool any = false;
  for (proto::RunTask& task : tasks) {
    const auto script = scripts.find(task.task().id());
    if (script == scripts.end()) continue;
    any = true;
    task.mutable_script_commands()->Assign(script->second.commands.begin(), script->second.commands.end());
    task.set_script_answer(script->second.answer);
  }
  if (!any) return BadInput(path, " names none of the job's tasks, such as \"", tasks.front().task().id(), "\"");
  return absl::OkStatus();
}

// Builds the tokens the way a rollout does, so that the warm start teaches the format that RL will sample.
proto::TrainingSequence Tokenize(const Demonstration& messages, const proto::Job& job, const std::vector<Tool>& tools,
                                 const ChatFormat& format) {
  proto::TrainingSequence sequence;
  const auto append = [&](const std::vector<int32_t>& tokens, float weight) {
    sequence.mutable_tokens()->Add(tokens.begin(), tokens.end());
    sequence.mutable_loss_weights()->Resize(sequence.tokens_size(), weight);
  };
  auto given = messages.begin();
  for (auto reply = given; reply != messages.end(); ++reply) {
    if (reply->role != Role::kAssistant) continue;
    const std::vector<Message> before(given, reply);
    if (given == messages.begin()) {
      append(format.Prompt(WithSystemPrompt(job.agent(), before), tools), job.warm_start().prompt_loss_weight());
    } else {
      append(format.AfterReply(*sequence.tokens().rbegin(), before), 0);
    }
    append(format.RenderReply(*reply), 1);
    given = reply + 1;
  }
  sequence.set_loss_weights(0, 0);
  return sequence;
}

}  // namespace

absl::StatusOr<std::vector<proto::TrainingSequence>> LoadWarmStart(const RunInputs& inputs, const ChatFormat& format) {
  const proto::Job& job = inputs.run.job();
  const std::vector<Tool> tools = DeclaredTools(job.agent(), inputs.tasks.front().task());
  const proto::Job::WarmStart& source = job.warm_start();
  const std::string name = source.command().empty() ? source.path() : OutputName(source.command());
  std::vector<Demonstration> demonstrations;
  if (source.command().empty()) {
    ASSIGN_OR_RETURN(demonstrations, ReadDemonstrations(source.path()));
  } else {
    ASSIGN_OR_RETURN(const std::string text, Generate(source.command(), source.folder()));
    ASSIGN_OR_RETURN(demonstrations, ParseDemonstrations(text, name));
  }
  std::vector<proto::TrainingSequence> sequences;
  for (const Demonstration& demonstration : demonstrations) {
    sequences.push_back(Tokenize(demonstration, job, tools, format));
    if (sequences.back().tokens_size() > job.agent().max_context()) {
      return BadInput(name, ": conversation ", sequences.size(), " has ", sequences.back().tokens_size(),
                      " tokens, more than agent.max_context = ", job.agent().max_context());
    }
  }
  return sequences;
}

absl::StatusOr<RunInputs> LoadTasks(proto::Run run) {
  const proto::Job& job = run.job();
  RunInputs inputs;
  ASSIGN_OR_RETURN(std::vector<TaskList> train, LoadDataSets(job.tasks(), run));
  ASSIGN_OR_RETURN(std::vector<TaskList> eval, LoadDataSets(job.eval().tasks(), run));
  ASSIGN_OR_RETURN(std::vector<TaskList> held_out, HoldOut(job.eval().holdout(), train));
  if (run.kind() == proto::Run::EVAL) {
    if (eval.empty() && job.eval().holdout() == 0) held_out = std::move(train);
    train.clear();
  }
  std::ranges::move(held_out, std::back_inserter(eval));
  run.set_train_tasks(AddTasks(std::move(train), inputs.tasks, *run.mutable_train_set_sizes()));
  run.set_eval_tasks(AddTasks(std::move(eval), inputs.tasks, *run.mutable_eval_set_sizes()));
  RETURN_IF_ERROR(CheckWeights(run));

  for (proto::RunTask& task : inputs.tasks) task.mutable_task()->mutable_layers()->MergeFrom(job.sandbox().layers());
  if (job.agent().kind() == "script") RETURN_IF_ERROR(AttachScripts(job.agent().script(), inputs.tasks));
  inputs.run = std::move(run);
  return inputs;
}

absl::StatusOr<std::unique_ptr<ChatFormat>> LoadChatFormat(const proto::Run& run) {
  if (!NeedsModel(run.job()) || UsesEndpoint(run.job())) return nullptr;
  const proto::Job::Model& model = run.job().model();
  return ChatFormat::Load(run.model_folder(), {.format = model.chat_format(), .thinking = model.thinking()});
}

absl::StatusOr<std::optional<VisionConfig>> LoadVision(const proto::Run& run) {
  if (!NeedsModel(run.job()) || UsesServers(run.job())) return std::nullopt;
  return LoadVisionConfig(fs::path(run.model_folder()) / "config.json");
}

absl::Status CheckToolsCanBeCalled(const RunInputs& inputs, const ChatFormat& format) {
  if (format.name() != "plain" || inputs.run.job().agent().kind() != "shell") return absl::OkStatus();
  for (const proto::RunTask& task : inputs.tasks) {
    if (task.task().tools().empty()) continue;
    return BadInput("the task \"", task.task().id(), "\" of ", task.data_set(),
                    " has tools, but the chat format \"plain\" can call only the shell; set model.chat_format");
  }
  return absl::OkStatus();
}

absl::Status CheckImagesAreTaken(const RunInputs& inputs) {
  const proto::Job& job = inputs.run.job();
  ASSIGN_OR_RETURN(const std::optional<VisionConfig> vision, LoadVision(inputs.run));
  const bool is_harness = job.agent().kind() == "harness";
  if ((vision && !is_harness) || !NeedsModel(job)) return absl::OkStatus();
  const std::string cause = is_harness ? ", but a harness is given no images"
                            : UsesServers(job)
                                ? ", but only Baton's own engine takes images"
                                : absl::StrCat(", but the model ", job.model().path(), " has no vision tower");
  if (job.agent().max_image_bytes() > 0) return BadInput("agent.max_image_bytes is set", cause);
  for (const proto::RunTask& task : inputs.tasks) {
    if (task.task().images().empty()) continue;
    return BadInput("the task \"", task.task().id(), "\" of ", task.data_set(), " has images", cause);
  }
  return absl::OkStatus();
}

}  // namespace baton
