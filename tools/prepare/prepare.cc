#include "tools/prepare/prepare.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/job/inputs.h"
#include "rollout/job/job.h"
#include "tools/launcher/for_each.h"
#include "tools/launcher/new_run.h"
#include "tools/launcher/run_images.h"
#include "tools/launcher/task_images.h"
#include "tools/prepare/task_checks.h"

namespace baton {
namespace {

constexpr size_t kShownBroken = 20;

struct Outcome {
  RunInputs inputs;
  TaskImageReport images;
  std::vector<TaskCheck> checks;  // For each task.
};

// A list that is about to be written again must not hide its own tasks, which may have been mended. Returns whether
// the job names it.
bool IgnoreOwnList(const fs::path& list, proto::Job& job) {
  bool is_named = false;
  std::error_code ignored;
  for (auto* sets : {job.mutable_tasks(), job.mutable_eval()->mutable_tasks()}) {
    for (proto::Job::DataSet& set : *sets) {
      if (fs::weakly_canonical(set.exclude(), ignored) != fs::weakly_canonical(list, ignored)) continue;
      set.clear_exclude();
      is_named = true;
    }
  }
  return is_named;
}

// The list replaces a file, so that file must be an earlier list.
absl::Status CheckReplaceable(const fs::path& list) {
  if (std::error_code ignored; !fs::exists(list, ignored)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(list));
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    if (!ParseJson(line).value_or(nullptr).contains("stage"))
      return BadInput(list.string(), " holds lines that `baton prepare` did not write; choose another --out");
  }
  return absl::OkStatus();
}

// Marks the tasks that are still sound and have a problem now.
void NoteProblems(const char* stage, Outcome& outcome) {
  for (size_t i = 0; i < outcome.checks.size(); ++i) {
    const std::string& problem = outcome.inputs.tasks[i].task().harbor().problem();
    if (!problem.empty() && outcome.checks[i].stage.empty()) outcome.checks[i] = {.stage = stage, .reason = problem};
  }
}

absl::Status CheckSoundTasks(const PrepareOptions& options, Outcome& outcome) {
  std::vector<const proto::Task*> sound;
  std::vector<TaskCheck*> places;
  for (size_t i = 0; i < outcome.checks.size(); ++i) {
    if (!outcome.checks[i].stage.empty()) continue;
    sound.push_back(&outcome.inputs.tasks[i].task());
    places.push_back(&outcome.checks[i]);
  }
  std::fprintf(stderr, "checking %zu tasks with the oracle and noop\n", sound.size());
  const int jobs = JobsOrDefault(options.jobs);
  ASSIGN_OR_RETURN(std::vector<TaskCheck> checks, CheckTasks(outcome.inputs.run, sound, jobs, options.again));
  for (size_t i = 0; i < checks.size(); ++i) *places[i] = std::move(checks[i]);
  return absl::OkStatus();
}

absl::StatusOr<Outcome> Prepare(proto::Job job, const PrepareOptions& options) {
  proto::Run run;
  run.set_kind(proto::Run::TRAIN);  // Only this kind has all of the job's tasks.
  *run.mutable_job() = std::move(job);
  Outcome outcome;
  RunInputs& inputs = outcome.inputs;
  ASSIGN_OR_RETURN(inputs, LoadTasks(std::move(run)));
  inputs.run.set_kind(proto::Run::EVAL);  // The job may be meant for that, or for a larger machine.
  if (!options.only_estimate) RETURN_IF_ERROR(PrepareMachines(inputs));
  if (!options.only_estimate) RETURN_IF_ERROR(PrepareModel(inputs));
  outcome.checks.resize(inputs.tasks.size());
  NoteProblems("load", outcome);
  ASSIGN_OR_RETURN(outcome.images,
                   MakeTaskImages(TasksOf(inputs), {options.jobs, options.again, options.only_estimate}));
  NoteProblems("build", outcome);
  if (options.only_estimate) return outcome;
  ASSIGN_OR_RETURN(const std::vector<std::string> missing, FetchNamedImages(inputs, options.jobs));
  for (size_t i = 0; i < missing.size(); ++i) {
    if (!missing[i].empty()) outcome.checks[i] = {.stage = "build", .reason = missing[i]};
  }
  if (!options.skip_checks) RETURN_IF_ERROR(CheckSoundTasks(options, outcome));
  return outcome;
}

Json OrNull(const std::optional<double>& number) { return number ? Json(*number) : Json(); }

Json Report(const Outcome& outcome) {
  Json results = Json::array();
  Json broken = Json::array();
  for (size_t i = 0; i < outcome.checks.size(); ++i) {
    const TaskCheck& check = outcome.checks[i];
    const proto::RunTask& task = outcome.inputs.tasks[i];
    Json entry = {{"task", task.task().id()}, {"data_set", task.data_set()}};
    results.emplace_back(entry).update({{"broken", !check.stage.empty()},
                                        {"noop_reward", OrNull(check.noop_reward)},
                                        {"oracle_reward", OrNull(check.oracle_reward)},
                                        {"checked_before", check.was_remembered}});
    entry.update({{"stage", check.stage}, {"reason", check.reason}});
    if (!check.stage.empty()) broken.push_back(std::move(entry));
  }
  const TaskImageReport& images = outcome.images;
  const std::string& model = outcome.inputs.run.model_folder();
  return {{"tasks", outcome.checks.size()},
          {"model", model.empty() ? Json() : Json(model)},
          {"images",
           {{"built", images.built},
            {"fetched", images.fetched},
            {"tasks_ready_before", images.ready_before},
            {"tasks_left", images.left}}},
          {"disk",
           {{"added_bytes", images.added_bytes},
            {"estimated_bytes", images.estimated_bytes},
            {"free_bytes", images.free_bytes == INT64_MAX ? Json() : Json(images.free_bytes)}}},
          {"broken", std::move(broken)},
          {"exclude", nullptr},
          {"results", std::move(results)}};
}

std::string Summary(const Outcome& outcome, const Json& report) {
  const TaskImageReport& images = outcome.images;
  std::string text;
  if (report["model"].is_string()) absl::StrAppend(&text, "model: ", outcome.inputs.run.model_folder(), "\n");
  if (images.built + images.fetched + images.ready_before + images.left > 0) {
    absl::StrAppend(&text, "images: ", images.built, " built and ", images.fetched, " fetched; ", images.ready_before,
                    " tasks had theirs already\ndisk: ", ByteSizeText(images.added_bytes), " added");
    if (images.left > 0) {
      absl::StrAppend(&text, ", and about ", ByteSizeText(images.estimated_bytes - images.added_bytes), " more for ",
                      images.left, " tasks");
    }
    absl::StrAppend(&text, ", before compression",
                    images.free_bytes == INT64_MAX ? "" : "; " + ByteSizeText(images.free_bytes) + " free", "\n");
  }
  const Json& broken = report["broken"];
  const auto count = [&](auto condition) { return std::ranges::count_if(outcome.checks, condition); };
  const auto passed = count([](const TaskCheck& one) { return one.stage.empty() && one.noop_reward; });
  const auto solved = count([](const TaskCheck& one) { return one.stage.empty() && one.oracle_reward; });
  absl::StrAppend(&text, "tasks: ", outcome.checks.size(), ", of which ", passed, " passed their checks",
                  passed > solved ? absl::StrCat(" (", passed - solved, " with no solution to try)") : "", " and ",
                  broken.size(), broken.size() == 1 ? " is" : " are", " broken\n");
  for (size_t i = 0; i < std::min(kShownBroken, broken.size()); ++i) {
    const auto reason = broken[i]["reason"].get<std::string>();
    absl::StrAppend(&text, "  ", broken[i]["task"].get<std::string>(), ": ", reason.substr(0, reason.find('\n')), "\n");
  }
  if (!broken.empty() && report["exclude"].is_string()) {
    absl::StrAppend(&text, "The list has all the reasons in full. To leave these tasks out, give their data sets\n",
                    "  exclude = ", DumpJson(report["exclude"]), "\n");
  }
  return text;
}

}  // namespace

absl::StatusOr<int> PrepareCommand(const std::string& job_file, const std::vector<std::string>& overrides,
                                   const PrepareOptions& options, bool json) {
  ASSIGN_OR_RETURN(proto::Job job, LoadJob(job_file, overrides, proto::Run::EVAL));
  const fs::path list =
      fs::absolute(options.out.empty() ? fs::path(job_file).replace_extension(".broken.jsonl") : fs::path(options.out));
  RETURN_IF_ERROR(CheckReplaceable(list));
  const bool is_named = IgnoreOwnList(list, job) || !options.out.empty();
  ASSIGN_OR_RETURN(const Outcome outcome, Prepare(std::move(job), options));
  Json report = Report(outcome);
  std::string lines;
  for (const Json& entry : report["broken"]) absl::StrAppend(&lines, DumpJson(entry), "\n");
  std::error_code ignored;
  // Without the checks, a list would lose the tasks that failed them earlier.
  const bool is_complete = !options.only_estimate && (!options.skip_checks || !fs::exists(list, ignored));
  const bool is_wanted = is_complete && (!lines.empty() || is_named || fs::exists(list, ignored));
  const absl::Status written = is_wanted ? WriteFileAtomically(list, lines) : absl::OkStatus();
  if (is_wanted && written.ok()) report["exclude"] = list.lexically_normal().string();
  std::fputs(EscapeForTerminal(Summary(outcome, report)).c_str(), json ? stderr : stdout);
  if (json) std::puts(DumpJson(report).c_str());
  RETURN_IF_ERROR(written);
  return report["broken"].size() == outcome.checks.size() ? kExitFailure : 0;
}

}  // namespace baton
