#include "sandbox/oci/import.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/ordered_work.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/oci/layer_cache.h"
#include "sandbox/oci/registry.h"
#include "sandbox/oci/saved_image.h"
#include "sandbox/oci/tar.h"

namespace baton::oci {
namespace {

constexpr int kParallelLayers = 3;

absl::Status CheckImportOptions(const ImportOptions& options) {
  for (const std::string& variable : options.environment) {
    if (variable.starts_with('=') || !absl::StrContains(variable, '=') || ValidUtf8Prefix(variable) < variable.size())
      return BadInput("--env ", variable, " is not NAME=VALUE in UTF-8");
  }
  if (!options.prefix.empty() && !options.prefix.starts_with('/'))
    return BadInput("--prefix ", options.prefix, " is not an absolute path");
  return options.name.empty() ? absl::OkStatus() : CheckImageName(options.name);
}

absl::Status CheckNoPrefix(const ImportOptions& options) {
  return options.prefix.empty() ? absl::OkStatus() : BadInput("--prefix is for a folder or a tar file, not an image");
}

absl::StatusOr<std::string> AddVerified(image::Store& store, const ForeignLayer& layer, const Progress& progress) {
  progress.say(absl::StrCat("importing layer ", layer.digest.substr(7, 12),
                            layer.size < 0 ? "" : " (" + ByteSizeText(layer.size) + ")"));
  const ByteSource bytes = Verified(layer.bytes, layer.digest, layer.size);
  absl::StatusOr<std::string> id = store.AddArchive(bytes);
  // Damage on the way may first show as a bad archive.
  if (absl::IsInvalidArgument(id.status()))
    RETURN_IF_ERROR(ForEachPiece(bytes, [&](std::string_view) { return progress.Check(); }));
  return id;
}

absl::StatusOr<Imported> AddLayers(image::Store& store, const ForeignImage& foreign, const ImportOptions& options) {
  Imported imported{.name = foreign.name, .found = {.image = foreign.settings}};
  std::map<std::string, absl::StatusOr<CachedLayer>> by_digest;
  std::atomic<bool> has_failed = false;
  absl::Status status;
  OrderedWork<absl::Status> work(kParallelLayers, [&](const absl::Status& result) { status.Update(result); });
  for (const ForeignLayer& layer : foreign.layers) {
    const auto [place, is_new] = by_digest.try_emplace(layer.digest);
    if (!is_new) continue;
    work.Submit([&, &result = place->second] {
      if (has_failed) return absl::OkStatus();
      result = FindOrMakeLayer(store, "layer", layer.digest, options.fetch_again,
                               [&] { return AddVerified(store, layer, options.progress); });
      if (!result.ok()) has_failed = true;
      return WithContext(result.status(), "layer " + layer.digest);
    });
  }
  work.Finish();
  RETURN_IF_ERROR(status);
  for (const ForeignLayer& layer : foreign.layers) {
    imported.found.image.add_layers(by_digest[layer.digest]->id);
    imported.reused_layers += by_digest[layer.digest]->was_cached;
  }
  return imported;
}

absl::StatusOr<Imported> Register(image::Store& store, Imported imported, const ImportOptions& options) {
  proto::Image& image = imported.found.image;
  image.mutable_environment()->Add(options.environment.begin(), options.environment.end());
  if (image.layers().empty()) {
    ASSIGN_OR_RETURN(*image.add_layers(), store.AddArchive(WriteTar({{"", Entry{}}})));
  }
  if (!CheckImageName(imported.name).ok()) imported.name.clear();
  if (!options.name.empty()) imported.name = ParseReference(options.name)->Familiar();
  ASSIGN_OR_RETURN(imported.found.id, store.AddImage(image));
  if (!imported.name.empty()) RETURN_IF_ERROR(store.Tag(imported.name, imported.found.id));
  return imported;
}

absl::StatusOr<std::string> AddUnderPrefix(image::Store& store, const Entries& entries, const ImportOptions& options) {
  const std::string prefix = TreePath(options.prefix);
  const std::string top = prefix.substr(0, prefix.find('/'));
  if (top == "bin" || top == "sbin" || top == "lib" || top == "lib64") {
    options.progress.say(absl::StrCat("most images have a link at /", top, ", which this layer will hide; consider ",
                                      "--prefix /usr/", prefix));
  }
  Entries moved;
  for (std::string folder = prefix; !folder.empty(); folder = SplitPath(folder).first) moved[folder] = {};
  for (const auto& [path, entry] : entries) moved[JoinPath(prefix, path)] = entry;
  return store.AddArchive(WriteTar(std::move(moved)));
}

absl::StatusOr<std::string> AddPlainFolder(image::Store& store, const fs::path& folder, int fd,
                                           const ImportOptions& options) {
  if (TreePath(options.prefix).empty()) return store.AddFolder(fd, {});
  ASSIGN_OR_RETURN(const Entries entries, FileTree::OfFolder(folder).Walk(""));
  for (const auto& [path, entry] : entries) RETURN_IF_ERROR(CheckNotWhiteout(JoinPath(TreePath(options.prefix), path)));
  return AddUnderPrefix(store, entries, options);
}

absl::StatusOr<std::string> AddPlainTar(image::Store& store, const FilePart& tar, Spool& spool,
                                        const ImportOptions& options) {
  if (!TreePath(options.prefix).empty()) {
    ASSIGN_OR_RETURN(const Entries entries, ReadTar(tar, spool));
    return AddUnderPrefix(store, entries, options);
  }
  ASSIGN_OR_RETURN(const std::string start,
                   ReadWhole(ReadPart({tar.file, tar.offset, std::min<int64_t>(tar.size, 5)}), 5));
  const bool is_new_to_store = start.starts_with("BZh") || start ==
                                                               "\xfd"
                                                               "7zXZ";
  return store.AddArchive(is_new_to_store ? Decompressed(ReadPart(tar)) : ReadPart(tar));
}

absl::StatusOr<Imported> ImportFile(image::Store& store, const std::string& source, const ImportOptions& options) {
  const UniqueFd fd(source == "-" ? ::dup(STDIN_FILENO) : ::open(source.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info{};
  if (!fd.valid() || ::fstat(fd.get(), &info) != 0) return BadInput(ErrnoError("cannot open it").message());
  if (S_ISCHR(info.st_mode)) return BadInput("it is a terminal or another device");
  const bool is_folder = S_ISDIR(info.st_mode);
  Spool spool;
  FilePart tar{source, 0, info.st_size};
  if (!is_folder && (source == "-" || !S_ISREG(info.st_mode))) {
    ASSIGN_OR_RETURN(tar, spool.Append(ReadDescriptor(fd.get())));
  }
  Choice choice{.name = options.name};
  ASSIGN_OR_RETURN(choice.platform, ParsePlatform(options.platform));
  ASSIGN_OR_RETURN(const std::optional<ForeignImage> saved,
                   is_folder ? ReadSavedFolder(source, choice) : ReadSavedArchive(tar, spool, choice));
  Imported imported;
  if (saved) {
    RETURN_IF_ERROR(CheckNoPrefix(options));
    ASSIGN_OR_RETURN(imported, AddLayers(store, *saved, options));
  } else {
    ASSIGN_OR_RETURN(*imported.found.image.add_layers(), is_folder ? AddPlainFolder(store, source, fd.get(), options)
                                                                   : AddPlainTar(store, tar, spool, options));
  }
  return Register(store, std::move(imported), options);
}

absl::StatusOr<Imported> PullLayers(image::Store& store, const Reference& reference, const ImportOptions& options) {
  ASSIGN_OR_RETURN(const std::string platform, ParsePlatform(options.platform));
  ASSIGN_OR_RETURN(const DockerSettings settings, DockerSettings::Load());
  ASSIGN_OR_RETURN(const std::vector<Endpoint> endpoints, FindEndpoints(reference, settings));
  absl::StatusOr<Imported> imported;
  for (const Endpoint& endpoint : endpoints) {
    Repository repository(endpoint, reference, settings, options.progress);
    const absl::StatusOr<ForeignImage> foreign = repository.ReadImage(platform);
    imported = foreign.ok() ? AddLayers(store, *foreign, options) : foreign.status();
    if (imported.ok() || absl::IsCancelled(imported.status())) break;
    if (endpoint.is_mirror) {
      options.progress.say(absl::StrCat("passing over a mirror: ", imported.status().message()));
    } else if (repository.has_answered() ||
               !(absl::IsUnavailable(imported.status()) || absl::IsAborted(imported.status()))) {
      break;
    }
  }
  return imported;
}

bool LooksLikeFile(std::string_view source) {
  constexpr std::string_view kEndings[] = {"/", ".tar", ".tgz", ".tar.gz", ".tar.zst", ".tar.xz", ".tar.bz2"};
  return source.starts_with('/') || source.starts_with('.') ||
         std::ranges::any_of(kEndings, [&](std::string_view ending) { return source.ends_with(ending); });
}

}  // namespace

absl::Status CheckImageName(std::string_view name) {
  ASSIGN_OR_RETURN(const Reference reference, ParseReference(name));
  const std::string familiar = reference.Familiar();
  if (familiar.starts_with("cache/") || familiar == "baton/base:latest" || familiar == "scratch:latest")
    return BadInput("the name ", name, " is reserved");
  return absl::OkStatus();
}

absl::StatusOr<Imported> Pull(image::Store& store, const std::string& text, const ImportOptions& options) {
  RETURN_IF_ERROR(CheckImportOptions(options));
  ASSIGN_OR_RETURN(const Reference reference, ParseReference(text));
  const std::string context = "cannot import " + reference.Familiar();
  RETURN_IF_ERROR(WithContext(CheckNoPrefix(options), context + ", which is not a file here"));
  // Whoever owns this name on Docker Hub, it means something else here.
  if (reference.Familiar() == "baton/base:latest") return BadInput("baton/base is built in, and is not imported");
  ASSIGN_OR_RETURN(Imported imported, WithContext(PullLayers(store, reference, options), context));
  imported.name = reference.Familiar();
  return WithContext(Register(store, std::move(imported), options), context);
}

absl::StatusOr<Imported> Import(image::Store& store, const std::string& source, const ImportOptions& options) {
  if (std::string_view reference = source; absl::ConsumePrefix(&reference, "docker://"))
    return Pull(store, std::string(reference), options);
  if (std::error_code absent; source != "-" && !LooksLikeFile(source) && !fs::exists(source, absent))
    return Pull(store, source, options);
  RETURN_IF_ERROR(CheckImportOptions(options));
  return WithContext(ImportFile(store, source, options), "cannot import " + source);
}

}  // namespace baton::oci
