#include "sandbox/image/loader.h"

#include <fcntl.h>
#include <sys/mount.h>

#include <optional>
#include <utility>

#include "base/files.h"
#include "base/status.h"
#include "sandbox/image/catalog.h"
#include "sandbox/image/erofs_index.h"
#include "sandbox/image/erofs_mount.h"
#include "sandbox/image/packs.h"
#include "sandbox/image/scratch.h"
#include "sandbox/image/unpack.h"

namespace baton::image {
namespace {

// Root's sandboxes run as this user. Its layers need no mapping of owners, which not every kernel and file system has.
constexpr uint32_t kSandboxUser = 65534;

// Marks what says that a way of loading does not work here, as opposed to a failure of the store or the disk.
absl::Status AsUnsupported(const absl::Status& status) {
  return status.ok() ? status : absl::UnimplementedError(status.message());
}

absl::Status WriteNewFile(const fs::path& path, std::string_view bytes) {
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file.valid()) return ErrnoError("cannot create " + path.string());
  return WithContext(WriteAll(file.get(), bytes), path.string());
}

// The manifest is kept only if there is data to fetch.
absl::StatusOr<int64_t> FillIndex(ObjectStore& objects, const std::string& digest, const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::string stored, FetchManifest(objects, digest));
  ASSIGN_OR_RETURN(const proto::Layer layer, DecodeManifest(stored, digest));
  const std::string index = MakeErofsIndex(layer, kSandboxUser);
  RETURN_IF_ERROR(WriteNewFile(folder / "erofs", index));
  if (DataBytes(layer) > 0) RETURN_IF_ERROR(WriteNewFile(folder / "manifest", stored));
  return std::ssize(index) + RoundUp(std::ssize(stored), kBlockBytes);
}

absl::StatusOr<int64_t> FetchAll(ObjectStore& objects, const std::string& digest,
                                 absl::FunctionRef<absl::StatusOr<int64_t>(const proto::Layer&, NextData)> unpack) {
  ASSIGN_OR_RETURN(const proto::Layer layer, ReadManifest(objects, digest));
  PackStream stream(objects, layer);
  return unpack(layer, [&](int64_t max_bytes) { return stream.Read(max_bytes); });
}

}  // namespace

LoadedLayer::~LoadedLayer() {
  if (!is_mounted) return;
  ::umount2(folder.c_str(), MNT_DETACH);
  ::rmdir(folder.c_str());
}

absl::StatusOr<std::unique_ptr<Loader>> Loader::Open(const std::string& store, bool may_mount) {
  std::unique_ptr<Loader> loader(new Loader);
  const std::string asked = Setting("BATON_LAYER_LOADING");
  if (!asked.empty() && asked != "on_demand" && asked != "eager" && asked != "unpacked")
    return BadInput("BATON_LAYER_LOADING is \"", asked, "\", not on_demand, eager or unpacked");
  loader->is_settled_ = !asked.empty();
  loader->way_ = asked == "unpacked" ? kUnpacked : asked == "eager" ? kEager : kOnDemand;
  loader->store_ = store;
  loader->may_mount_ = may_mount;
  ASSIGN_OR_RETURN(loader->objects_, ObjectStore::Open(store));
  RETURN_IF_ERROR(StorePatience().status());  // The data server would have no way to report it.
  ASSIGN_OR_RETURN(const fs::path scratch, OpenScratch());
  ASSIGN_OR_RETURN(loader->cache_, LocalCache::Open(scratch, Presence::Role::kNode));
  if (loader->way_ == kUnpacked) return loader;
  const absl::Status prepared = may_mount ? loader->PrepareToMount() : absl::PermissionDeniedError("cannot mount");
  if (!prepared.ok() && loader->is_settled_) return WithContext(prepared, "BATON_LAYER_LOADING is " + asked);
  if (!prepared.ok()) loader->way_ = kUnpacked;
  return loader;
}

absl::Status Loader::PrepareToMount() {
  const fs::path folder = cache_->scratch() / kMountsFolder;
  RETURN_IF_ERROR(CreateFolders(folder));
  RETURN_IF_ERROR(CheckErofs(folder));
  if (::mount("tmpfs", folder.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=700") == 0) return absl::OkStatus();
  return ErrnoError("cannot mount " + folder.string());
}

fs::path Loader::NewMountPoint() { return cache_->scratch() / kMountsFolder / std::to_string(++mount_points_); }

absl::StatusOr<std::shared_ptr<const DataServer>> Loader::LiveServer() {
  const absl::MutexLock lock(mutex_);
  if (server_ == nullptr || server_->HasDied()) {
    ASSIGN_OR_RETURN(server_, DataServer::Start(store_, cache_->scratch(), NewMountPoint()));
  }
  return server_;
}

absl::Status Loader::Unpack(const std::string& digest, LoadedLayer& loaded) {
  const auto fill = [&](const fs::path& folder) {
    return FetchAll(*objects_, digest, [&](const proto::Layer& layer, NextData next) {
      return UnpackTree(layer, next, folder / "root", may_mount_ ? std::optional(kSandboxUser) : std::nullopt);
    });
  };
  ASSIGN_OR_RETURN(loaded.pins.emplace_back(), cache_->Obtain(digest, kTreeForm, fill));
  loaded.folder = loaded.pins.back()->folder() / "root";
  return absl::OkStatus();
}

absl::Status Loader::Mount(const std::string& digest, Way way, LoadedLayer& loaded) {
  const auto fill_index = [&](const fs::path& folder) { return FillIndex(*objects_, digest, folder); };
  ASSIGN_OR_RETURN(loaded.pins.emplace_back(), cache_->Obtain(digest, kIndexForm, fill_index));
  const fs::path index = loaded.pins.back()->folder();
  const bool has_data = ::access((index / "manifest").c_str(), F_OK) == 0;
  fs::path data;
  if (has_data && way == kOnDemand) {
    absl::StatusOr<std::shared_ptr<const DataServer>> server = LiveServer();
    RETURN_IF_ERROR(AsUnsupported(server.status()));
    loaded.server = *std::move(server);
    data = loaded.server->DataOf(digest);
  } else if (has_data) {
    const auto fill = [&](const fs::path& folder) {
      return FetchAll(*objects_, digest, [&](const proto::Layer& layer, NextData next) {
        return UnpackData(layer, next, folder / "data");
      });
    };
    ASSIGN_OR_RETURN(loaded.pins.emplace_back(), cache_->Obtain(digest, kDataForm, fill));
    data = loaded.pins.back()->folder() / "data";
  }
  loaded.folder = NewMountPoint();
  RETURN_IF_ERROR(CreateFolders(loaded.folder));
  loaded.is_mounted = true;
  RETURN_IF_ERROR(AsUnsupported(MountErofs(index / "erofs", data, loaded.folder)));
  if (has_data) is_settled_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<LoadedLayer>> Loader::Load(const std::string& digest) {
  while (true) {
    Way way = way_;
    auto loaded = std::make_unique<LoadedLayer>();
    absl::Status status = way == kUnpacked ? Unpack(digest, *loaded) : Mount(digest, way, *loaded);
    if (status.ok()) return loaded;
    if (!absl::IsUnimplemented(status) || way == kUnpacked || (is_settled_ && way == way_)) return status;
    way_.compare_exchange_strong(way, static_cast<Way>(way + 1));
  }
}

}  // namespace baton::image
