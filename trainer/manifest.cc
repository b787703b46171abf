#include "trainer/manifest.h"

#include <xxhash.h>

#include <fstream>
#include <memory>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"

namespace baton {
namespace {

absl::StatusOr<Json> Fingerprint(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return ErrnoError("cannot open " + path.string());
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  std::string buffer(size_t{256} << 10, '\0');
  int64_t bytes = 0;
  while (file.read(buffer.data(), std::ssize(buffer)).gcount() > 0) {
    XXH3_64bits_update(hash.get(), buffer.data(), file.gcount());
    bytes += file.gcount();
  }
  if (file.bad()) return ErrnoError("cannot read " + path.string());
  return Json{{"bytes", bytes}, {"xxh3", absl::StrCat(absl::Hex(XXH3_64bits_digest(hash.get()), absl::kZeroPad16))}};
}

absl::StatusOr<std::set<fs::path>> FilesUnder(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->is_regular_file(error)) files.insert(entry->path().lexically_relative(folder));
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + folder.string());
  return files;
}

absl::Status ReadFailure(const absl::Status& cause) {
  if (absl::IsPermissionDenied(cause) || absl::IsResourceExhausted(cause)) return cause;
  return absl::DataLossError(cause.message());
}

absl::Status Corrupt(const fs::path& path, std::string_view how) {
  return absl::DataLossError(absl::StrCat(path.string(), " is corrupt: ", how));
}

}  // namespace

absl::Status WriteManifest(const fs::path& folder, int version) {
  ASSIGN_OR_RETURN(const std::set<fs::path> names, FilesUnder(folder));
  Json files = Json::object();
  for (const fs::path& name : names) {
    ASSIGN_OR_RETURN(files[name.string()], Fingerprint(folder / name));
  }
  const Json manifest = {{"version", version}, {"files", files}};
  return WriteFileAtomically(folder / kManifestFile, DumpJson(manifest, 2) + "\n");
}

absl::Status VerifyManifest(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return ReadFailure(text.status());
  const absl::StatusOr<Json> parsed = ParseJson(*text);
  if (!parsed.ok()) return Corrupt(path, parsed.status().message());
  const Json& manifest = *parsed;
  if (!manifest.contains("version") || !manifest["version"].is_number_unsigned() || manifest["version"] == 0) {
    return Corrupt(path, "it has no version");
  }
  if (manifest["version"] > kCheckpointVersion) {
    return BadInput(path.string(), ": the checkpoint has format version ", DumpJson(manifest["version"]),
                    ", but this Baton reads up to ", kCheckpointVersion, "; use a newer Baton");
  }
  if (!manifest.contains("files") || !manifest["files"].is_object() || manifest["files"].empty()) {
    return Corrupt(path, "it lists no files");
  }
  for (const auto& [name, expected] : manifest["files"].items()) {
    const absl::StatusOr<Json> actual = Fingerprint(folder / name);
    if (!actual.ok()) return ReadFailure(actual.status());
    if (*actual != expected) {
      return Corrupt(folder / name,
                     absl::StrCat("it was written as ", DumpJson(expected), " but is ", DumpJson(*actual)));
    }
  }
  return absl::OkStatus();
}

}  // namespace baton
