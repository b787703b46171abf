#include "sandbox/oci/manifest.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "sandbox/oci/json_fields.h"

namespace baton::oci {
namespace {

constexpr int kMaxManifestsRead = 16;

// The variant that every machine of an architecture has is left out.
std::string PlatformName(std::string_view system, std::string_view architecture, std::string_view variant) {
  if (architecture == "x86_64" || architecture == "x86-64") architecture = "amd64";
  if (architecture == "aarch64") architecture = "arm64";
  if (architecture == "arm" && variant.empty()) variant = "v7";
  if ((architecture == "amd64" && variant == "v1") || (architecture == "arm64" && variant == "v8")) variant = "";
  return absl::StrCat(system, "/", architecture, variant.empty() ? "" : "/", variant);
}

// Empty if it names none.
std::string PlatformOf(const Json& object) {
  const std::string architecture = TextField(object, "architecture");
  const std::string system = TextField(object, "os");
  if (architecture.empty()) return "";
  return PlatformName(system.empty() ? "linux" : system, architecture, TextField(object, "variant"));
}

absl::StatusOr<ForeignLayer> OpenDescriptor(const Json& descriptor, const Fetcher& fetch, bool is_manifest) {
  const std::string digest = TextField(descriptor, "digest");
  const Json& size = Field(descriptor, "size");
  if (!IsDigest(digest)) return BadInput("the manifest has a bad digest: \"", digest.substr(0, 200), "\"");
  if (!size.is_number_integer() || size.get<int64_t>() < 0) return BadInput("the manifest gives no size of ", digest);
  return ForeignLayer{digest, size.get<int64_t>(), fetch(digest, is_manifest)};
}

absl::StatusOr<Json> FetchDocument(const Json& descriptor, const Fetcher& fetch, bool is_manifest) {
  ASSIGN_OR_RETURN(const ForeignLayer blob, OpenDescriptor(descriptor, fetch, is_manifest));
  return WithContext(ReadDocument(blob.bytes, blob.digest, blob.size),
                     absl::StrCat(is_manifest ? "manifest " : "configuration ", blob.digest));
}

absl::StatusOr<ForeignImage> ReadIndexOrManifest(const Json& document, const Fetcher& fetch,
                                                 const std::string& platform, int& documents_left);

// Takes the entry that names the platform, or else the first that names none and whose own content fits.
absl::StatusOr<ForeignImage> ReadIndex(const Json& index, const Fetcher& fetch, const std::string& platform,
                                       int& documents_left) {
  std::vector<const Json*> exact;
  std::vector<const Json*> unlabelled;
  std::vector<std::string> offered;
  for (const Json& descriptor : Field(index, "manifests")) {
    const std::string its = PlatformOf(Field(descriptor, "platform"));
    if (its == platform) exact.push_back(&descriptor);
    if (its.empty()) unlabelled.push_back(&descriptor);
    if (!its.empty() && its != "unknown/unknown" && offered.size() < 30) offered.push_back(its);
  }
  absl::StatusOr<ForeignImage> image =
      BadInput("it has no image for ", platform, offered.empty() ? "" : ", only for ", absl::StrJoin(offered, ", "));
  if (!exact.empty()) unlabelled = {exact.front()};
  for (const Json* descriptor : unlabelled) {
    if (documents_left-- == 0) return BadInput("its indexes lead through more than ", kMaxManifestsRead, " manifests");
    ASSIGN_OR_RETURN(const Json document, FetchDocument(*descriptor, fetch, /*is_manifest=*/true));
    image = ReadIndexOrManifest(document, fetch, platform, documents_left);
    if (!absl::IsInvalidArgument(image.status()) || documents_left < 0) break;
  }
  return image;
}

absl::StatusOr<ForeignImage> ReadIndexOrManifest(const Json& document, const Fetcher& fetch,
                                                 const std::string& platform, int& documents_left) {
  if (Field(document, "schemaVersion") != 2)
    return BadInput("its manifest is not of schema version 2, the only one that Docker still reads");
  if (document.contains("manifests")) return ReadIndex(document, fetch, platform, documents_left);
  const std::string type = TextField(Field(document, "config"), "mediaType");
  if (type != "application/vnd.oci.image.config.v1+json" && type != "application/vnd.docker.container.image.v1+json")
    return BadInput("it is not a container image: its configuration has the type \"", type.substr(0, 200), "\"");
  if (Field(document, "layers").size() > kMaxImageLayers)
    return BadInput("it has more than ", kMaxImageLayers, " layers");
  ForeignImage image;
  ASSIGN_OR_RETURN(const Json configuration, FetchDocument(Field(document, "config"), fetch, /*is_manifest=*/false));
  ASSIGN_OR_RETURN(image.settings, ReadConfiguration(configuration, platform));
  for (const Json& descriptor : Field(document, "layers")) {
    const std::string form = TextField(descriptor, "mediaType");
    const auto has_ending = [&](const char* ending) { return form.ends_with(ending); };
    if (!std::ranges::any_of(std::array{".tar", "tar+gzip", "tar.gzip", "tar+zstd", "tar.zstd"}, has_ending))
      return BadInput("a layer has the type \"", form.substr(0, 200), "\", and not tar, plain or with gzip or zstd");
    ASSIGN_OR_RETURN(image.layers.emplace_back(), OpenDescriptor(descriptor, fetch, /*is_manifest=*/false));
  }
  return image;
}

}  // namespace

absl::StatusOr<std::string> ParsePlatform(std::string_view text) {
  std::vector<std::string> parts = absl::StrSplit(absl::AsciiStrToLower(text), '/');
  if (parts.size() > 3 || std::ranges::count(parts, "") > 0)
    return BadInput("\"", text, "\" is not a platform such as linux/amd64");
  if (parts.size() == 1) parts = {"linux", parts[0] == "linux" ? "amd64" : parts[0]};
  parts.resize(3);
  return PlatformName(parts[0], parts[1], parts[2]);
}

absl::StatusOr<Json> ReadDocument(ByteSource source, const std::string& digest, int64_t size) {
  if (!digest.empty()) source = Verified(std::move(source), digest, size);
  ASSIGN_OR_RETURN(const std::string text, ReadWhole(source, kMaxDocumentBytes));
  return ParseJson(text);
}

absl::StatusOr<ForeignImage> ReadManifest(const Json& document, const Fetcher& fetch, const std::string& platform) {
  int documents_left = kMaxManifestsRead;
  return ReadIndexOrManifest(document, fetch, platform, documents_left);
}

absl::StatusOr<proto::Image> ReadConfiguration(const Json& configuration, const std::string& platform) {
  const std::string its = PlatformOf(configuration);
  // Many leave out the variant that their index gives.
  const auto family = [](const std::string& name) { return name.substr(0, name.find('/', name.find('/') + 1)); };
  if (!its.empty() && family(its) != family(platform))
    return BadInput("it is for ", family(its), ", not ", platform, "; --platform takes it all the same");
  const Json& given = Field(configuration, "config");
  proto::Image image;
  for (const std::string& variable : TextsField(given, "Env")) {
    if (absl::StrContains(variable, '\0')) return BadInput("its environment holds a NUL byte");
    if (absl::StrContains(variable, '=') && variable[0] != '=') image.add_environment(variable);
  }
  image.set_folder(TextField(given, "WorkingDir"));
  for (const std::string& word : TextsField(given, "Entrypoint")) image.add_entry_point(word);
  for (const std::string& word : TextsField(given, "Cmd")) image.add_command(word);
  return image;
}

}  // namespace baton::oci
