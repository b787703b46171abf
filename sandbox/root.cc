#include "sandbox/root.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {

absl::StatusOr<proto::Image> FindImage(image::Store& store, const std::filesystem::path& base_image,
                                       const std::string& name) {
  const bool is_base = name.empty() || name == kBaseImage;
  if (is_base || name.starts_with('/')) {
    const std::filesystem::path folder = is_base ? base_image : std::filesystem::path(name);
    if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) {
      return is_base
                 ? BadInput("the image ", kBaseImage, " is not at ", folder.string(), "; run tools/setup/base_image.sh")
                 : BadInput("the image ", name, " is not a folder");
    }
    proto::Image image;
    image.add_layers(folder.string());
    return image;
  }
  absl::StatusOr<image::FoundImage> found = store.Find(name);
  if (found.ok()) return std::move(found->image);
  if (absl::IsInvalidArgument(found.status())) return found.status();
  if (!absl::IsNotFound(found.status())) return AsOurFailure(found.status());
  return BadInput("unknown image \"", name,
                  "\"; `baton image import` fetches one, and `baton image list` shows those there are");
}

absl::StatusOr<proto::Image> FindRoot(const Platform& platform, const proto::SandboxSpec& spec) {
  ASSIGN_OR_RETURN(proto::Image root, FindImage(*platform.images, platform.base_image, spec.image()));
  for (const std::string& name : spec.layers()) {
    ASSIGN_OR_RETURN(const proto::Image above, FindImage(*platform.images, platform.base_image, name));
    root.mutable_layers()->MergeFrom(above.layers());
    root.mutable_environment()->MergeFrom(above.environment());
    if (root.layers_size() > kMaxLayers) break;
  }
  if (root.layers().empty() || root.layers_size() > kMaxLayers)
    return BadInput("a sandbox has 1 to ", kMaxLayers, " layers");
  return root;
}

absl::StatusOr<std::string> StoreSnapshot(image::Store& store, proto::Image image, const std::string& name,
                                          absl::FunctionRef<absl::StatusOr<std::string>()> store_writable_layer) {
  if (image.layers_size() >= kMaxLayers) return BadInput("a snapshot would have more than ", kMaxLayers, " layers");
  ASSIGN_OR_RETURN(*image.add_layers(), store_writable_layer());
  for (std::string& layer : *image.mutable_layers()) {
    if (name.empty() || !layer.starts_with('/')) continue;
    const UniqueFd folder(::open(layer.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder.valid()) return AsOurFailure(ErrnoError("cannot open " + layer));
    ASSIGN_OR_RETURN(layer, store.AddFolder(folder.get(), {}));
  }
  ASSIGN_OR_RETURN(std::string id, store.AddImage(std::move(image)));
  if (!name.empty()) RETURN_IF_ERROR(store.Tag(name, id));
  return id;
}

absl::StatusOr<Root> Root::Acquire(const Platform& platform, const proto::Image& image) {
  Root root;
  root.checked_ = absl::Now();
  for (const std::string& id : image.layers()) {
    std::filesystem::path folder = id;
    if (!folder.is_absolute()) {
      absl::StatusOr<std::shared_ptr<const image::Layer>> layer = platform.mounts->Acquire(id);
      if (!layer.ok()) return AsOurFailure(layer.status());
      folder = root.layers_.emplace_back(*std::move(layer))->folder();
    }
    // An overlay refuses a folder that it has already, and the higher copy hides all of the lower.
    if (const auto lower = std::ranges::find(root.folders_, folder); lower != root.folders_.end()) {
      root.names_.erase(root.names_.begin() + (lower - root.folders_.begin()));
      root.folders_.erase(lower);
    }
    root.names_.push_back(id);
    root.folders_.push_back(std::move(folder));
  }
  return root;
}

void Root::DistrustSince(absl::Time checked) {
  checked_ = checked;
  CheckReadsSince(checked).IgnoreError();  // This tells the layers that an earlier node's mounts are in use.
}

absl::Status Root::CheckReads() { return CheckReadsSince(std::exchange(checked_, absl::Now())); }

absl::Status Root::CheckReadsSince(absl::Time since) const {
  for (const auto& layer : layers_) RETURN_IF_ERROR(AsOurFailure(layer->FailureSince(since)));
  return absl::OkStatus();
}

}  // namespace baton::sandbox
