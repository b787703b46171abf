#include "sandbox/image/catalog.h"

#include <utility>

#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/image/manifest.h"
#include "sandbox/image/names.h"

namespace baton::image {

std::string NameKey(const std::string& name) {
  return (name.starts_with("cache/") ? "cached/" : "names/") + Sha256Hex(name);
}

std::string UseKey(const std::string& digest) { return "uses/" + digest; }

std::string HoldKey(const std::string& digest, const std::string& holder) { return UseKey(digest) + "." + holder; }

absl::StatusOr<proto::ImageName> ReadName(ObjectStore& objects, const std::string& key) {
  ASSIGN_OR_RETURN(const std::string bytes, objects.Get(key, 0, 1 << 16));
  proto::ImageName name;
  const bool parsed = name.ParseFromString(bytes);
  if (parsed) RETURN_IF_ERROR(CheckVersion(name.version(), key + " of the image store"));
  if (parsed && NameKey(name.name()) == key && IsId(name.id())) return name;
  return absl::DataLossError(key + " of the image store is damaged; delete it, and name the image again");
}

absl::StatusOr<std::vector<proto::ImageName>> ReadNames(ObjectStore& objects, const std::string& folder) {
  ASSIGN_OR_RETURN(const std::vector<ListedObject> listed, objects.List(folder));
  std::vector<proto::ImageName> names;
  for (const ListedObject& object : listed) {
    if (!IsDigest(object.name)) continue;
    absl::StatusOr<proto::ImageName> name = ReadName(objects, folder + "/" + object.name);
    if (absl::IsNotFound(name.status())) continue;
    ASSIGN_OR_RETURN(names.emplace_back(), std::move(name));
  }
  return names;
}

absl::StatusOr<proto::Image> ReadImage(ObjectStore& objects, const std::string& digest) {
  ASSIGN_OR_RETURN(const std::string bytes, objects.Get("images/" + digest, 0, kMaxManifestBytes));
  const std::string what = "the image " + IdOf(digest);
  proto::Image image;
  if (Sha256Hex(bytes) != digest || !image.ParseFromString(bytes))
    return absl::DataLossError(what + " is damaged; import it again");
  RETURN_IF_ERROR(CheckVersion(image.version(), what));
  return image;
}

absl::StatusOr<std::string> FetchManifest(ObjectStore& objects, const std::string& digest) {
  absl::StatusOr<std::string> stored = objects.Get("layers/" + digest, 0, kMaxManifestBytes);
  if (!absl::IsNotFound(stored.status())) return stored;
  return absl::NotFoundError("the image store has no layer " + IdOf(digest));
}

absl::StatusOr<proto::Layer> ReadManifest(ObjectStore& objects, const std::string& digest) {
  ASSIGN_OR_RETURN(const std::string stored, FetchManifest(objects, digest));
  return DecodeManifest(stored, digest);
}

}  // namespace baton::image
