#include "tools/launcher/run_images.h"

#include <cstdio>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/image/store.h"
#include "sandbox/root.h"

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
    return BadInput("unknown image \"", name, "\"; `baton image list` shows those there are, `baton image import` ",
                    "fetches one, and a folder's path starts with ./ or /");
  }

 private:
  const bool is_remote_;
  std::unique_ptr<image::Store> store_;
};

}  // namespace

absl::Status PinImages(RunInputs& inputs) {
  ImageFinder finder(inputs.run.job());
  auto& ids = *inputs.run.mutable_images();
  for (const proto::RunTask& entry : inputs.tasks) {
    std::vector<std::string> names = {entry.task().image()};
    names.insert(names.end(), entry.task().layers().begin(), entry.task().layers().end());
    for (const std::string& name : names) {
      if (name.empty() || name == sandbox::kBaseImage || ids.contains(name)) continue;
      ASSIGN_OR_RETURN(ids[name],
                       WithContext(finder.IdOf(name), absl::StrCat(entry.data_set(), ": task ", entry.task().id())));
    }
  }
  return absl::OkStatus();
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
