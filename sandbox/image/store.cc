#include "sandbox/image/store.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/image/archive_reader.h"
#include "sandbox/image/catalog.h"
#include "sandbox/image/collector.h"
#include "sandbox/image/folder_reader.h"
#include "sandbox/image/names.h"
#include "sandbox/image/packs.h"
#include "sandbox/image/scratch.h"

namespace baton::image {
namespace {

class StoreOnObjects final : public Store {
 public:
  StoreOnObjects(std::string location, std::unique_ptr<ObjectStore> objects)
      : location_(std::move(location)), objects_(std::move(objects)) {}

  const std::string& location() const override { return location_; }

  absl::StatusOr<std::string> AddArchive(const ByteSource& archive) override {
    ASSIGN_OR_RETURN(const UniqueFd spool, CreateScratchFile());
    ASSIGN_OR_RETURN(Draft draft, ReadArchive(archive, spool.get()));
    return AddDraft(draft);
  }

  absl::StatusOr<std::string> AddFolder(int folder, const FolderOptions& options) override {
    ASSIGN_OR_RETURN(Draft draft, ReadFolder(folder, options));
    return AddDraft(draft);
  }

  absl::StatusOr<std::string> AddDraft(Draft& draft) override {
    draft.layer.set_version(kFormatVersion);
    constexpr int kAttempts = 3;
    for (int attempt = 1;; ++attempt) {
      RETURN_IF_ERROR(WritePacks(*objects_, draft));
      const std::string manifest = draft.layer.SerializeAsString();
      const std::string digest = Sha256Hex(manifest);
      const ChunkTable table(draft.layer);
      std::vector<std::string> keys = {"layers/" + digest};
      for (int64_t pack = 0; pack < table.packs(); ++pack) keys.push_back(table.PackKey(pack));
      RETURN_IF_ERROR(objects_->Put(keys.front(), Compress(manifest)));
      absl::Status status = ConfirmUncollected(*objects_, keys);
      if (status.ok()) return IdOf(digest);
      if (!absl::IsNotFound(status)) return status;
      if (attempt < kAttempts) continue;
      RETURN_IF_ERROR(objects_->Delete(keys.front()));
      return absl::UnavailableError("the layer was collected as fast as it was added; collect with a longer grace");
    }
  }

  absl::StatusOr<std::string> AddImage(proto::Image image) override {
    image.set_version(kFormatVersion);
    ASSIGN_OR_RETURN(std::vector<std::string> keys, LayerKeys(image));
    const std::string bytes = image.SerializeAsString();
    // Such an image could be written, but never read.
    if (!proto::Image().ParseFromString(bytes)) return BadInput("an image's settings must be UTF-8 text");
    const std::string digest = Sha256Hex(bytes);
    keys.push_back("images/" + digest);
    RETURN_IF_ERROR(PutLast(keys, bytes));
    return IdOf(digest);
  }

  absl::Status Tag(const std::string& name, const std::string& id) override {
    proto::ImageName record;
    record.set_version(kFormatVersion);
    ASSIGN_OR_RETURN(*record.mutable_name(), NormalName(name));
    record.set_id(id);
    ASSIGN_OR_RETURN(const std::string digest, DigestOf(id));
    ASSIGN_OR_RETURN(const FoundImage found, Find(id));
    ASSIGN_OR_RETURN(std::vector<std::string> keys, LayerKeys(found.image));
    if (std::ssize(keys) != found.image.layers_size())
      return BadInput("the image ", id, " needs a folder of one machine, so it cannot have a name");
    keys.push_back("images/" + digest);
    keys.push_back(NameKey(record.name()));
    return PutLast(keys, record.SerializeAsString());
  }

  absl::Status Untag(const std::string& name) override {
    ASSIGN_OR_RETURN(const std::string normal, NormalName(name));
    RETURN_IF_ERROR(OrUnknown(objects_->Get(NameKey(normal), 0, 1).status(), name));
    return objects_->Delete(NameKey(normal));
  }

  absl::StatusOr<FoundImage> Find(const std::string& name_or_id) override {
    std::string id = name_or_id;
    bool is_kept = false;
    if (!IsId(id)) {
      ASSIGN_OR_RETURN(const std::string normal, NormalName(name_or_id));
      const absl::StatusOr<proto::ImageName> record = ReadName(*objects_, NameKey(normal));
      RETURN_IF_ERROR(OrUnknown(record.status(), name_or_id));
      id = record->id();
      is_kept = NameKey(normal).starts_with("names/");
    }
    const std::string digest = *DigestOf(id);
    absl::StatusOr<proto::Image> image = ReadImage(*objects_, digest);
    if (is_kept && absl::IsNotFound(image.status()))
      return absl::DataLossError("the image store has lost the image " + name_or_id + "; import it again");
    RETURN_IF_ERROR(OrUnknown(image.status(), name_or_id));
    if (!is_kept) objects_->Mark(UseKey(digest)).IgnoreError();  // The store may be read-only.
    return FoundImage{std::move(id), *std::move(image)};
  }

  absl::StatusOr<std::vector<ListedImage>> List() override {
    ASSIGN_OR_RETURN(const std::vector<proto::ImageName> names, ReadNames(*objects_, "names"));
    std::vector<ListedImage> images;
    std::map<std::string, int64_t> sizes;
    for (const proto::ImageName& name : names) {
      absl::StatusOr<ListedImage> image = Describe(name, sizes);
      if (absl::IsNotFound(image.status())) continue;  // It has just been removed and collected.
      ASSIGN_OR_RETURN(images.emplace_back(), WithContext(std::move(image), name.name()));
    }
    std::ranges::sort(images, {}, &ListedImage::name);
    return images;
  }

  absl::StatusOr<int64_t> LayerBytes(const std::string& id) override {
    ASSIGN_OR_RETURN(const std::string digest, DigestOf(id));
    ASSIGN_OR_RETURN(const proto::Layer layer, ReadManifest(*objects_, digest));
    int64_t bytes = 0;
    for (const Entry& entry : layer.entries()) bytes += entry.size();
    return bytes;
  }

  absl::StatusOr<Collected> Collect(absl::Duration grace) override { return CollectUnused(*objects_, grace); }

 private:
  static absl::Status OrUnknown(const absl::Status& status, const std::string& name) {
    return absl::IsNotFound(status) ? absl::NotFoundError("there is no image \"" + name + "\"") : status;
  }

  // Of those that are not folders.
  static absl::StatusOr<std::vector<std::string>> LayerKeys(const proto::Image& image) {
    std::vector<std::string> keys;
    for (const std::string& layer : image.layers()) {
      if (layer.starts_with('/')) continue;
      ASSIGN_OR_RETURN(const std::string digest, DigestOf(layer));
      keys.push_back("layers/" + digest);
    }
    return keys;
  }

  // Writes the last of `keys`, which relies on the others. It is not left without them.
  absl::Status PutLast(const std::vector<std::string>& keys, std::string_view bytes) {
    absl::Status status = ConfirmUncollected(*objects_, {keys.begin(), keys.end() - 1});
    if (!status.ok()) return WithContext(status, "a part of the image is missing");
    RETURN_IF_ERROR(objects_->Put(keys.back(), bytes));
    status = ConfirmUncollected(*objects_, keys);
    if (absl::IsNotFound(status)) RETURN_IF_ERROR(objects_->Delete(keys.back()));
    return WithContext(status, "a part of the image was collected meanwhile");
  }

  absl::StatusOr<ListedImage> Describe(const proto::ImageName& name, std::map<std::string, int64_t>& sizes) {
    ListedImage listed{.name = name.name(), .found = {.id = name.id()}};
    ASSIGN_OR_RETURN(listed.found.image, ReadImage(*objects_, *DigestOf(name.id())));
    for (const std::string& id : listed.found.image.layers()) {
      if (!sizes.contains(id)) {
        ASSIGN_OR_RETURN(sizes[id], LayerBytes(id));
      }
      listed.bytes += sizes[id];
    }
    return listed;
  }

  const std::string location_;
  const std::unique_ptr<ObjectStore> objects_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::string& location) {
  std::error_code ignored;
  const bool is_folder = !location.empty() && location.find("://") == std::string::npos;
  std::string absolute = is_folder ? ResolveUserPath(location, fs::current_path(ignored)).string() : location;
  ASSIGN_OR_RETURN(std::unique_ptr<ObjectStore> objects, ObjectStore::Open(absolute));
  return std::make_unique<StoreOnObjects>(std::move(absolute), std::move(objects));
}

std::string Store::DefaultLocation() {
  if (std::string location = Setting("BATON_IMAGE_STORE"); !location.empty()) return location;
  if (const fs::path data = Setting("XDG_DATA_HOME"); data.is_absolute()) return data / "baton/images";
  return Setting("HOME") + "/.local/share/baton/images";
}

}  // namespace baton::image
