#include "model/text/hub.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "model/text/hub_client.h"

namespace baton {
namespace {

constexpr char kConfig[] = "config.json";
constexpr char kWeights[] = "model.safetensors";
constexpr char kWeightIndex[] = "model.safetensors.index.json";
constexpr const char* kTextFiles[] = {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                      "chat_template.jinja", "generation_config.json"};

// The first of the variables that is set and not empty.
std::string Variable(std::initializer_list<const char*> names, std::string fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string path = Variable(names, fallback);
  return path.starts_with("~/") ? Variable({"HOME"}, ".") + path.substr(1) : path;
}

fs::path HubHome() { return PathVariable({"HF_HOME"}, PathVariable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface"); }

bool OfflineMode() {
  const std::string value = absl::AsciiStrToLower(Variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string ReadLine(const fs::path& path) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(path, 4096).value_or("")));
}

HubClient ClientFromEnvironment() {
  HubClient client{.endpoint = std::string(absl::StripSuffix(Variable({"HF_ENDPOINT"}, "https://huggingface.co"), "/")),
                   .token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"},
                                     ReadLine(PathVariable({"HF_TOKEN_PATH"}, HubHome() / "token"))),
                   .ca_file = Variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
                   .ca_folder = Variable({"SSL_CERT_DIR"})};
  absl::StripAsciiWhitespace(&client.token);
  if (int seconds = 0; absl::SimpleAtoi(Variable({"HF_HUB_DOWNLOAD_TIMEOUT"}), &seconds) && seconds > 0) {
    client.stall_seconds = seconds;
  }
  return client;
}

// Whether `text` is at most `max_parts` names joined by "/", none of which can lead out of a folder.
bool IsHubPath(std::string_view text, size_t max_parts) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, '/');
  return parts.size() <= max_parts && std::ranges::all_of(parts, [](std::string_view part) {
           return !part.empty() && part.size() <= 128 && part.front() != '.' && std::ranges::all_of(part, [](char c) {
             return absl::ascii_isalnum(c) || absl::StrContains("-_.", c);
           });
         });
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Keeps a cache that cannot be written from passing for a hub that lacks the model.
absl::Status AsStorageError(const absl::Status& status) {
  const bool kept = status.ok() || absl::IsUnavailable(status) || absl::IsDataLoss(status);
  return kept ? status : absl::InternalError(status.message());
}

// The lock that huggingface_hub takes too. It is held until the descriptor is closed.
absl::StatusOr<UniqueFd> Lock(const fs::path& path) {
  RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  while (true) {
    UniqueFd fd(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
    struct stat info{};
    if (!fd.valid() || TEMP_FAILURE_RETRY(::flock(fd.get(), LOCK_EX)) != 0 || ::fstat(fd.get(), &info) != 0) {
      return ErrnoError("cannot lock " + path.string());
    }
    if (info.st_nlink > 0) return fd;  // Else its last holder removed it, and another may hold a new one.
  }
}

// One model's folder in the cache:
//   refs/REVISION            the commit that a branch or tag last named
//   blobs/ETAG               a file's bytes
//   snapshots/COMMIT/NAME    a link to its blob
//   .no_exist/COMMIT/NAME    says that the commit has no such file
class CachedModel {
 public:
  CachedModel(std::string repository, std::string revision)
      : repository_(std::move(repository)),
        revision_(std::move(revision)),
        folder_(PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, HubHome() / "hub") /
                ("models--" + absl::StrReplaceAll(repository_, {{"/", "--"}}))) {
    if (OfflineMode()) hub_status_ = absl::FailedPreconditionError("HF_HUB_OFFLINE is set");
  }

  absl::StatusOr<fs::path> Resolve(ModelFiles files) {
    const bool pinned = IsHex(revision_, 40);
    const fs::path ref = folder_ / "refs" / revision_;
    const std::string cached_commit = pinned ? revision_ : ReadLine(ref);
    commit_ = cached_commit;
    if (hub_status_.ok() && !(pinned && Exists(Snapshot() / kConfig))) {
      const absl::StatusOr<HubFile> config = client_.Describe(repository_, revision_, kConfig);
      hub_status_ = config.status();
      if (config.ok() && !pinned) commit_ = config->commit;
    }
    if (!IsHex(commit_, 40)) return hub_status_;
    RETURN_IF_ERROR(FetchAll(files));
    // Last, so that an interrupted update leaves the revision at the snapshot that was complete.
    if (commit_ != cached_commit) RETURN_IF_ERROR(AsStorageError(WriteFileAtomically(ref, commit_)));
    return Snapshot();
  }

 private:
  fs::path Snapshot() const { return folder_ / "snapshots" / commit_; }

  absl::Status FetchAll(ModelFiles files) {
    RETURN_IF_ERROR(Require(kConfig));
    if (files == ModelFiles::kConfig) return absl::OkStatus();
    for (const char* name : kTextFiles) RETURN_IF_ERROR(Fetch(name).status());
    if (files == ModelFiles::kTokenizer) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool single_file, Fetch(kWeights));
    if (single_file) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool sharded, Fetch(kWeightIndex));
    return sharded ? FetchShards() : Missing("safetensors weights");
  }

  absl::Status FetchShards() {
    ASSIGN_OR_RETURN(const Json index, ReadJsonFile(Snapshot() / kWeightIndex));
    if (!index.contains("weight_map")) return BadInput(repository_, ": ", kWeightIndex, " has no weight_map");
    std::set<std::string> shards;
    for (const Json& shard : index["weight_map"]) {
      if (!shard.is_string() || !IsHubPath(shard.get<std::string>(), 1)) {
        return BadInput(repository_, ": ", kWeightIndex, " has a bad shard name: ", DumpJson(shard));
      }
      shards.insert(shard.get<std::string>());
    }
    for (const std::string& shard : shards) RETURN_IF_ERROR(Require(shard));
    return absl::OkStatus();
  }

  absl::Status Missing(std::string_view what) const {
    if (hub_status_.ok()) return BadInput("the model ", repository_, " has no ", what);
    return WithContext(hub_status_, absl::StrCat("the cache has no ", what));
  }

  absl::Status Require(const std::string& name) {
    ASSIGN_OR_RETURN(const bool found, Fetch(name));
    return found ? absl::OkStatus() : Missing(name);
  }

  // Returns whether the snapshot now holds the file.
  absl::StatusOr<bool> Fetch(const std::string& name) {
    const fs::path link = Snapshot() / name;
    const fs::path absent = folder_ / ".no_exist" / commit_ / name;
    if (Exists(link)) return true;
    if (Exists(absent) || !hub_status_.ok()) return false;
    const absl::StatusOr<HubFile> file = client_.Describe(repository_, commit_, name);
    if (absl::IsNotFound(file.status())) {
      WriteFileAtomically(absent, "").IgnoreError();  // It only saves a request, and the cache may be read-only.
      return false;
    }
    RETURN_IF_ERROR(file.status());
    RETURN_IF_ERROR(AsStorageError(Store(*file, link)));
    return true;
  }

  absl::Status Store(const HubFile& file, const fs::path& link) {
    const fs::path blob = folder_ / "blobs" / file.etag;
    ASSIGN_OR_RETURN(const UniqueFd lock,
                     Lock(folder_.parent_path() / ".locks" / folder_.filename() / (file.etag + ".lock")));
    RETURN_IF_ERROR(CreateFolders(blob.parent_path()));
    RETURN_IF_ERROR(CreateFolders(link.parent_path()));
    if (!Exists(blob)) {
      absl::FPrintF(stderr, "Downloading %s/%s\n", repository_, file.name);
      const fs::path partial = blob.string() + ".incomplete";
      RETURN_IF_ERROR(client_.Download(file, partial));
      if (::rename(partial.c_str(), blob.c_str()) != 0) return ErrnoError("cannot create " + blob.string());
    }
    if (Exists(link)) return absl::OkStatus();
    ::unlink(link.c_str());  // It may dangle.
    if (::symlink(("../../blobs/" + file.etag).c_str(), link.c_str()) != 0)
      return ErrnoError("cannot create " + link.string());
    return absl::OkStatus();
  }

  const std::string repository_;
  const std::string revision_;
  const fs::path folder_;
  const HubClient client_ = ClientFromEnvironment();
  absl::Status hub_status_;  // Why the cache alone must do.
  std::string commit_;
};

}  // namespace

absl::StatusOr<fs::path> ResolveModel(std::string_view name_or_path, ModelFiles files) {
  std::error_code ignored;
  if (fs::is_directory(name_or_path, ignored)) return fs::path(name_or_path);
  if (Exists(name_or_path)) return BadInput(name_or_path, " is a file; name the model's folder");
  std::pair<std::string, std::string> split = absl::StrSplit(name_or_path, absl::MaxSplits('@', 1));
  auto& [repository, revision] = split;
  if (revision.empty()) revision = "main";
  if (!IsHubPath(repository, 2) || !IsHubPath(revision, 8)) {
    return BadInput("model \"", name_or_path,
                    "\": there is no such folder, and it is not a hub name (owner/name[@revision])");
  }
  absl::StatusOr<fs::path> folder = CachedModel(repository, revision).Resolve(files);
  const absl::Status& status = folder.status();
  const std::string no_folder = absl::StrCat("model \"", name_or_path, "\": there is no such folder, and ");
  if (absl::IsNotFound(status) || absl::IsPermissionDenied(status)) {
    return BadInput(no_folder, "the hub has no such model or revision; a private or gated one needs HF_TOKEN (",
                    status.message(), ")");
  }
  if (!absl::IsUnavailable(status) && !absl::IsFailedPrecondition(status)) return folder;
  const std::string message = absl::StrCat(no_folder, "it cannot be fetched from the hub (", status.message(), ")");
  const fs::path owner = fs::path(repository).parent_path();
  const bool meant_as_folder = owner.empty() || Exists(owner);
  return meant_as_folder || OfflineMode() ? BadInput(message) : absl::UnavailableError(message);
}

}  // namespace baton
