#include "sandbox/oci/saved_image.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/oci/file_tree.h"
#include "sandbox/oci/json_fields.h"
#include "sandbox/oci/reference.h"
#include "sandbox/oci/tar.h"

namespace baton::oci {
namespace {

// Empty unless there is such a file.
using SavedFiles = std::function<std::optional<FilePart>(const std::string& path)>;

ByteSource OpenSaved(const SavedFiles& files, const std::string& path) {
  if (std::optional<FilePart> part = files(TreePath(path))) return ReadPart(*std::move(part));
  return [path](std::span<char>) -> absl::StatusOr<size_t> { return BadInput("the file ", path, " is missing"); };
}

std::string FamiliarOrEmpty(const std::string& name) {
  const absl::StatusOr<Reference> reference = ParseReference(name);
  return reference.ok() ? reference->Familiar() : "";
}

// A layout may name an image by its tag alone.
bool AnswersTo(const std::string& label, const std::string& wanted) {
  const absl::StatusOr<Reference> reference = ParseReference(wanted);
  return reference.ok() && (FamiliarOrEmpty(label) == reference->Familiar() || label == reference->version);
}

absl::Status CannotChoose(const std::set<std::string>& labels) {
  return BadInput("it holds several images; choose with --name from: ", absl::StrJoin(labels, ", "));
}

absl::StatusOr<ForeignImage> ReadLayout(const SavedFiles& files, Json index, const Choice& choice) {
  std::map<std::string, Json> by_label;
  std::set<std::string> labels;
  std::set<std::string> digests;
  for (const Json& descriptor : Field(index, "manifests")) {
    std::string label = TextField(Field(descriptor, "annotations"), "io.containerd.image.name");
    if (label.empty()) label = TextField(Field(descriptor, "annotations"), "org.opencontainers.image.ref.name");
    by_label[label].push_back(descriptor);
    if (label.empty()) continue;
    labels.insert(label);
    digests.insert(TextField(descriptor, "digest"));
  }
  auto chosen = std::ranges::find_if(labels, [&](const std::string& label) { return AnswersTo(label, choice.name); });
  if (chosen == labels.end() && labels.size() > 1 && digests.size() > 1) return CannotChoose(labels);
  if (chosen == labels.end()) chosen = labels.begin();
  const std::string label = labels.empty() ? "" : *chosen;
  index["manifests"] = by_label[label];
  const Fetcher fetch = [&](const std::string& digest, bool /*is_manifest*/) {
    return OpenSaved(files, absl::StrCat("blobs/", digest.substr(0, 6), "/", digest.substr(7)));
  };
  ASSIGN_OR_RETURN(ForeignImage image, ReadManifest(index, fetch, choice.platform));
  if (label.find_first_of(":/") != label.npos) image.name = FamiliarOrEmpty(label);
  return image;
}

absl::StatusOr<ForeignImage> ReadDockerSave(const SavedFiles& files, const Json& list, const Choice& choice) {
  const Json* chosen = list.size() == 1 ? &list[0] : nullptr;
  std::set<std::string> labels;
  for (const Json& candidate : list) {
    for (const std::string& label : TextsField(candidate, "RepoTags")) {
      if (AnswersTo(label, choice.name)) chosen = &candidate;
      labels.insert(label);
    }
  }
  if (chosen == nullptr) return CannotChoose(labels);
  const std::string file = TextField(*chosen, "Config");
  const std::string stem(absl::StripSuffix(SplitPath(file).second, ".json"));
  const std::string digest = absl::StrCat("sha256:", absl::StripPrefix(stem, "sha256:"));
  ASSIGN_OR_RETURN(const Json configuration,
                   WithContext(ReadDocument(OpenSaved(files, file), IsDigest(digest) ? digest : ""), file));
  ForeignImage image;
  ASSIGN_OR_RETURN(image.settings, ReadConfiguration(configuration, choice.platform));
  if (const auto tags = TextsField(*chosen, "RepoTags"); !tags.empty()) image.name = FamiliarOrEmpty(tags[0]);
  const std::vector<std::string> paths = TextsField(*chosen, "Layers");
  const std::vector<std::string> digests = TextsField(Field(configuration, "rootfs"), "diff_ids");
  if (paths.size() != digests.size() || !std::ranges::all_of(digests, IsDigest))
    return BadInput(file, " does not give a digest for each layer of manifest.json");
  if (paths.size() > kMaxImageLayers) return BadInput("it has more than ", kMaxImageLayers, " layers");
  for (size_t i = 0; i < paths.size(); ++i) {
    image.layers.push_back({.digest = digests[i], .bytes = Decompressed(OpenSaved(files, paths[i]))});
  }
  return image;
}

absl::StatusOr<std::optional<ForeignImage>> ReadSaved(const SavedFiles& files, const Choice& choice) {
  // Many a project has a manifest.json of its own.
  const Json list = ReadDocument(OpenSaved(files, "manifest.json"), "").value_or(Json());
  const bool is_docker = list.is_array() && !list.empty() && list[0].contains("Config") && list[0].contains("Layers");
  if (files("oci-layout")) {
    ASSIGN_OR_RETURN(const Json layout, WithContext(ReadDocument(OpenSaved(files, "oci-layout"), ""), "oci-layout"));
    const std::string version = TextField(layout, "imageLayoutVersion");
    if (!version.starts_with("1.")) return BadInput("its layout has version \"", version, "\", and Baton reads 1.0.0");
    ASSIGN_OR_RETURN(Json index, WithContext(ReadDocument(OpenSaved(files, "index.json"), ""), "index.json"));
    if (!Field(index, "manifests").empty()) return ReadLayout(files, std::move(index), choice);
    if (!is_docker) return BadInput("index.json lists no image");
  }
  if (is_docker) return ReadDockerSave(files, list, choice);
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::optional<ForeignImage>> ReadSavedFolder(const fs::path& folder, const Choice& choice) {
  // Links are followed wherever they lead, as build tools make them: what is read through one must match its digest.
  return ReadSaved(
      [&](const std::string& path) -> std::optional<FilePart> {
        std::error_code error;
        const auto size = static_cast<int64_t>(fs::file_size(folder / path, error));
        return error ? std::nullopt : std::optional(FilePart{folder / path, 0, size});
      },
      choice);
}

absl::StatusOr<std::optional<ForeignImage>> ReadSavedArchive(const FilePart& tar, Spool& spool, const Choice& choice) {
  // A root file system soon shows itself by its depth, and is then not unpacked twice.
  bool has_list = false;
  bool has_legacy_layer = false;
  bool has_repositories = false;
  RETURN_IF_ERROR(ScanTar(tar, [&](const std::string& path) {
    has_list = path == "oci-layout" || path == "manifest.json";
    has_legacy_layer |= path.size() == 74 && path.ends_with("/layer.tar");
    has_repositories |= path == "repositories";
    return !has_list && std::ranges::count(path, '/') <= 2;
  }));
  if (!has_list && has_legacy_layer && has_repositories)
    return BadInput("it has no manifest.json, which `docker save` writes from Docker 1.10 on");
  if (!has_list) return std::nullopt;
  ASSIGN_OR_RETURN(const Entries entries, ReadTar(tar, spool));
  const auto find = [&](const std::string& path) -> absl::StatusOr<std::optional<Entry>> {
    return entries.contains(path) ? std::optional(entries.at(path)) : std::nullopt;
  };
  return ReadSaved(
      [&](const std::string& path) -> std::optional<FilePart> {
        const std::optional<Entry> entry = *find(FollowLinks(path, find).value_or(""));
        return entry && entry->kind == Entry::kFile ? std::optional(entry->content) : std::nullopt;
      },
      choice);
}

}  // namespace baton::oci
