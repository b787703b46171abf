#include "sandbox/service/project_images.h"

#include <google/protobuf/unknown_field_set.h>

#include <tuple>
#include <utility>

#include "base/status.h"
#include "proto/sandbox_cluster.pb.h"
#include "sandbox/image/names.h"
#include "sandbox/service/keys.h"

namespace baton::sandbox {
namespace {

constexpr std::string_view kProjectNames = "projects/";

// Empty for an image that is for all.
std::string ProjectOf(const proto::Image& image) {
  proto::ImageProject mark;
  std::ignore = mark.ParseFromString(image.SerializeAsString());
  return mark.project();
}

class ProjectImages final : public image::Store {
 public:
  ProjectImages(std::shared_ptr<image::Store> store, std::string project)
      : store_(std::move(store)), project_(std::move(project)) {}

  const std::string& location() const override { return store_->location(); }
  absl::StatusOr<std::string> AddArchive(const image::ByteSource& archive) override {
    return store_->AddArchive(archive);
  }
  absl::StatusOr<std::string> AddFolder(int folder, const image::FolderOptions& options) override {
    return store_->AddFolder(folder, options);
  }
  absl::StatusOr<std::string> AddDraft(image::Draft& draft) override { return store_->AddDraft(draft); }
  absl::StatusOr<int64_t> LayerBytes(const std::string& id) override { return store_->LayerBytes(id); }

  absl::Status Untag(const std::string& /*name*/) override { return ForTheOperator(); }
  absl::StatusOr<std::vector<image::ListedImage>> List() override { return ForTheOperator(); }
  absl::StatusOr<image::Collected> Collect(absl::Duration /*grace*/) override { return ForTheOperator(); }

  absl::StatusOr<std::string> AddImage(proto::Image image) override {
    proto::ImageProject mark;
    mark.set_project(project_);
    if (ProjectOf(image) != project_) std::ignore = image.MergeFromString(mark.SerializeAsString());
    return store_->AddImage(std::move(image));
  }

  absl::Status Tag(const std::string& name, const std::string& id) override {
    ASSIGN_OR_RETURN(const std::string own, OwnName(name));
    if (project_ == kDefaultProject && own.starts_with(kProjectNames)) {
      return BadInput("a snapshot's name cannot start with ", kProjectNames);
    }
    if (project_ != kDefaultProject) return store_->Tag(own, id);
    // Under a shared image's name, one that is marked would leave the other projects with neither.
    const absl::StatusOr<image::FoundImage> replaced = store_->Find(own);
    if (!replaced.ok() && !absl::IsNotFound(replaced.status())) return replaced.status();
    if (!replaced.ok() || !ProjectOf(replaced->image).empty()) return store_->Tag(own, id);
    ASSIGN_OR_RETURN(image::FoundImage snapshot, FindVisible(id));
    proto::Image::GetReflection()
        ->MutableUnknownFields(&snapshot.image)
        ->DeleteByNumber(proto::ImageProject::kProjectFieldNumber);
    ASSIGN_OR_RETURN(const std::string shared, store_->AddImage(std::move(snapshot.image)));
    return store_->Tag(own, shared);
  }

  absl::StatusOr<image::FoundImage> Find(const std::string& name_or_id) override {
    if (const absl::StatusOr<std::string> own = OwnName(name_or_id); own.ok() && project_ != kDefaultProject) {
      absl::StatusOr<image::FoundImage> found = FindVisible(*own);
      if (!absl::IsNotFound(found.status()) && !absl::IsInvalidArgument(found.status())) return found;
    }
    return FindVisible(name_or_id);
  }

 private:
  static absl::Status ForTheOperator() { return absl::PermissionDeniedError("only `baton image` manages the store"); }

  absl::StatusOr<std::string> OwnName(const std::string& name) const {
    ASSIGN_OR_RETURN(const std::string normal, image::NormalName(name));
    return project_ == kDefaultProject ? normal : absl::StrCat(kProjectNames, project_, "/", normal);
  }

  absl::StatusOr<image::FoundImage> FindVisible(const std::string& name_or_id) const {
    ASSIGN_OR_RETURN(image::FoundImage found, store_->Find(name_or_id));
    if (const std::string project = ProjectOf(found.image); project.empty() || project == project_) return found;
    return absl::NotFoundError("there is no image " + name_or_id);
  }

  const std::shared_ptr<image::Store> store_;
  const std::string project_;
};

}  // namespace

std::shared_ptr<image::Store> ImagesOfProject(std::shared_ptr<image::Store> store, std::string project) {
  return std::make_shared<ProjectImages>(std::move(store), std::move(project));
}

}  // namespace baton::sandbox
