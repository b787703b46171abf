#include "tools/launcher/run_images.h"

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/image/store.h"
#include "sandbox/root.h"
#include "tools/launcher/for_each.h"
#include "tools/launcher/image_maker.h"

namespace baton {
namespace {

// Opens the store only for a run that needs it.
class ImageFinder {
 public:
  explicit ImageFinder(const proto::Job& job) : is_remote_(!job.sandbox().service().empty()) {}

  // What belongs in Run.images.
  absl::StatusOr<std::string> IdOf(const std::string& name) {
    if (is_remote_) return "";
    if (name.starts_with('/')) {
      if (std::error_code ignored; fs::is_directory(name, ignored)) return "";
      return BadInput("the image ", name, " is not a folder");
    }
    if (store_ == nullptr) {
      ASSIGN_OR_RETURN(store_, image::Store::Open(image::Store::DefaultLocation()));
    }
    const absl::StatusOr<image::FoundImage> found = store_->Find(name);
    if (found.ok()) return found->id;
    if (!absl::IsNotFound(found.status())) return found.status();
    if (name.ends_with(".png") || name.ends_with(".jpg") || name.ends_with(".jpeg")) {
      return BadInput("\"image\" names what a sandbox starts from; pictures such as ", name,
                      " go in the list \"images\"");
    }
    return BadInput("unknown image \"", name, "\"; `baton image list` shows those there are, `baton prepare` ",
                    "or `baton image import` fetches one, and a folder's path starts with ./ or /");
  }

 private:
  const bool is_remote_;
  std::unique_ptr<image::Store> store_;
};

// Other than the default.
std::vector<std::string> ImagesOf(const proto::Task& task) {
  std::vector<std::string> names = {task.image(), task.harbor().verifier_image()};
  names.insert(names.end(), task.layers().begin(), task.layers().end());
  std::erase_if(names, [](const std::string& name) { return name.empty() || name == sandbox::kBaseImage; });
  return names;
}

absl::Status Pin(const proto::Task& task, ImageFinder& finder, proto::Run& run) {
  for (const std::string& name : ImagesOf(task)) {
    if (run.images().contains(name)) continue;
    ASSIGN_OR_RETURN(std::string id, finder.IdOf(name));
    (*run.mutable_images())[name] = std::move(id);
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<proto::Task*> TasksOf(RunInputs& inputs) {
  std::vector<proto::Task*> tasks(inputs.tasks.size());
  std::ranges::transform(inputs.tasks, tasks.begin(), &proto::RunTask::mutable_task);
  return tasks;
}

absl::Status PinImages(RunInputs& inputs) {
  ImageFinder finder(inputs.run.job());
  for (const proto::RunTask& entry : inputs.tasks) {
    RETURN_IF_ERROR(WithContext(Pin(entry.task(), finder, inputs.run),
                                absl::StrCat(entry.data_set(), ": task ", entry.task().id())));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> FetchNamedImages(RunInputs& inputs, int jobs) {
  std::vector<std::string> problems(inputs.tasks.size());
  ASSIGN_OR_RETURN(const auto store, image::Store::Open(image::Store::DefaultLocation()));
  ImageMaker maker(*store, /*rebuild=*/false);
  const size_t count = inputs.run.job().sandbox().service().empty() ? inputs.tasks.size() : 0;
  RETURN_IF_ERROR(ForEachInParallel(count, jobs, [&](size_t i) -> absl::Status {
    for (const std::string& name : ImagesOf(inputs.tasks[i].task())) {
      if (name.starts_with('/') || name.starts_with("sha256:")) continue;
      proto::TaskMachine machine;
      machine.mutable_recipe()->set_reference(name);
      absl::Status status = maker.Make(machine).status();
      if (absl::IsResourceExhausted(status)) return status;
      if (!status.ok()) problems[i] = status.message();
    }
    return absl::OkStatus();
  }));
  ImageFinder finder(inputs.run.job());
  for (size_t i = 0; i < problems.size(); ++i) {
    if (problems[i].empty()) problems[i] = Pin(inputs.tasks[i].task(), finder, inputs.run).message();
  }
  return problems;
}

absl::StatusOr<bool> RenewPins(proto::Run& run) {
  ImageFinder finder(run.job());
  bool changed = false;
  for (auto& [name, id] : *run.mutable_images()) {
    absl::StatusOr<std::string> present = finder.IdOf(id.empty() ? name : id);
    if (!id.empty() && absl::IsInvalidArgument(present.status())) present = finder.IdOf(name);
    RETURN_IF_ERROR(present.status());
    if (*present == id) continue;
    if (!id.empty() && !present->empty()) {
      const std::string text =
          absl::StrCat("the image that ", name, " named is gone, so the run goes on with ", *present);
      std::fprintf(stderr, "warning: %s\n", EscapeForTerminal(text).c_str());
    }
    id = *std::move(present);
    changed = true;
  }
  return changed;
}

}  // namespace baton
