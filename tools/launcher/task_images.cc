#include "tools/launcher/task_images.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <functional>
#include <map>
#include <span>

#include "absl/strings/str_cat.h"
#include "base/memory.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/tasks/harbor/scripts.h"
#include "tools/launcher/for_each.h"
#include "tools/launcher/image_maker.h"

namespace baton {
namespace {

constexpr size_t kSampledTasks = 8;
constexpr size_t kShownProblems = 10;

void Tell(const std::string& line) { std::fprintf(stderr, "%s\n", EscapeForTerminal(line).c_str()); }

bool HasProblem(const proto::Task* task) { return !task->harbor().problem().empty(); }

void TellNotes(const std::vector<proto::Task*>& tasks) {
  std::map<std::string, std::vector<const proto::Task*>> by_note;
  for (const proto::Task* task : tasks) {
    for (const std::string& note : task->harbor().notes()) by_note[note].push_back(task);
  }
  for (const auto& [note, noted] : by_note) {
    const std::string others = noted.size() == 1 ? "" : absl::StrCat(" and ", noted.size() - 1, " more");
    Tell(absl::StrCat("warning: ", noted.front()->harbor().folder(), others, ": ", note));
  }
}

using ImageGetter = absl::StatusOr<NamedImage> (ImageMaker::*)(const proto::TaskMachine&);

absl::Status Complete(ImageMaker& maker, ImageGetter get, proto::Task& task) {
  proto::HarborTask& harbor = *task.mutable_harbor();
  ASSIGN_OR_RETURN(const NamedImage agent, (maker.*get)(harbor.agent()));
  ASSIGN_OR_RETURN(const NamedImage verifier, harbor.has_verifier() ? (maker.*get)(harbor.verifier()) : NamedImage());
  task.set_image(agent.name);
  harbor.set_verifier_image(verifier.name);
  harbor::CompleteTask(agent.found.image, verifier.found.image, task);
  return absl::OkStatus();
}

class Preparation {
 public:
  Preparation(image::Store& store, const TaskImageOptions& options)
      : maker_(store, options.rebuild), options_(options), jobs_(JobsOrDefault(options.jobs)) {}

  absl::StatusOr<TaskImageReport> Run(const std::vector<proto::Task*>& tasks) {
    RETURN_IF_ERROR(ForEachInParallel(tasks.size(), jobs_, [&](size_t i) {
      Complete(maker_, &ImageMaker::Find, *tasks[i]).IgnoreError();  // It is met again below.
      return absl::OkStatus();
    }));
    // Neighbours are often alike, and the first few must stand for all.
    std::multimap<std::string, proto::Task*> shuffled;
    for (proto::Task* task : tasks) {
      if (task->image().empty()) shuffled.emplace(Sha256Hex(task->id()), task);
    }
    for (const auto& [rank, task] : shuffled) pending_.push_back(task);
    const size_t count = options_.only_sample ? std::min(kSampledTasks, pending_.size()) : pending_.size();
    if (count > 0) Tell(absl::StrCat("making the images of ", count, " tasks, ", jobs_, " at a time"));
    RETURN_IF_ERROR(ForEachInParallel(count, jobs_, [&](size_t i) { return Make(*pending_[i]); }));

    const ImageMaker::Totals totals = maker_.totals();
    const int64_t added = totals.base_bytes + totals.own_bytes;
    return TaskImageReport{.fetched = totals.fetched,
                           .built = totals.built,
                           .ready_before = std::ssize(tasks) - std::ssize(pending_),
                           .left = static_cast<int64_t>(pending_.size() - count),
                           .added_bytes = added,
                           .estimated_bytes = added + BytesToCome(),
                           .free_bytes = maker_.FreeBytes()};
  }

 private:
  absl::Status Make(proto::Task& task) {
    absl::Status status = Complete(maker_, &ImageMaker::Make, task);
    if (absl::IsResourceExhausted(status)) return status;
    if (!status.ok()) task.mutable_harbor()->set_problem(ToValidUtf8(status.message()));
    made_ += status.ok() ? 1 : 0;
    const size_t tried = ++tried_;
    if (tried < pending_.size() && (tried == kSampledTasks || (tried > kSampledTasks && pace_.IsDue()))) TellProgress();
    return absl::OkStatus();
  }

  // Bases are shared, so only what the tasks added on top of them is expected again.
  int64_t BytesToCome() const {
    const int64_t made = made_;
    return made == 0 ? 0 : maker_.totals().own_bytes / made * static_cast<int64_t>(pending_.size() - tried_);
  }

  void TellProgress() const {
    const int64_t free = maker_.FreeBytes();
    const int64_t needed = BytesToCome();
    Tell(absl::StrCat(needed > free ? "warning: " : "", tried_.load(), " of ", pending_.size(),
                      " tasks done; the rest will add about ", ByteSizeText(needed), " before compression",
                      free == INT64_MAX ? "" : absl::StrCat(", and ", ByteSizeText(free), " is free")));
  }

  ImageMaker maker_;
  const TaskImageOptions options_;
  const int jobs_;
  std::vector<proto::Task*> pending_;
  std::atomic<size_t> tried_ = 0;
  std::atomic<int64_t> made_ = 0;
  ProgressPace pace_;
};

absl::Status RefuseProblems(std::vector<proto::Task*> tasks) {
  std::erase_if(tasks, std::not_fn(HasProblem));
  if (tasks.empty()) return absl::OkStatus();
  std::string text = absl::StrCat(tasks.size(), tasks.size() == 1 ? " task" : " tasks", " cannot run:\n");
  for (const proto::Task* task : std::span(tasks).first(std::min(kShownProblems, tasks.size())))
    absl::StrAppend(&text, task->id(), ": ", task->harbor().problem(), "\n");
  return BadInput(text, "`baton prepare JOB` lists the broken tasks, for a data set's `exclude` key");
}

}  // namespace

absl::StatusOr<TaskImageReport> MakeTaskImages(const std::vector<proto::Task*>& tasks,
                                               const TaskImageOptions& options) {
  std::vector<proto::Task*> sound = tasks;
  std::erase_if(sound, [](const proto::Task* task) { return !task->has_harbor() || HasProblem(task); });
  if (sound.empty()) return TaskImageReport();
  TellNotes(sound);
  ASSIGN_OR_RETURN(const std::unique_ptr<image::Store> store, image::Store::Open(image::Store::DefaultLocation()));
  return Preparation(*store, options).Run(sound);
}

absl::Status RequireTaskImages(const std::vector<proto::Task*>& tasks) {
  RETURN_IF_ERROR(RefuseProblems(tasks));
  RETURN_IF_ERROR(MakeTaskImages(tasks, {}).status());
  return RefuseProblems(tasks);
}

}  // namespace baton
