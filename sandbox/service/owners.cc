#include "sandbox/service/owners.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/project_images.h"

namespace baton::sandbox {
namespace {

constexpr char kSharedFolder[] = "shared";
constexpr char kFnCallFolder[] = "fncall";
constexpr char kNamedFolder[] = "owners";
constexpr char kTrashFolder[] = "trash";
constexpr absl::Duration kBlobLifetime = absl::Hours(1);

// "PROJECT.DIGEST" or "PROJECT.shared", or "DIGEST" alone for the default project.
std::string FolderOf(const std::string& project, std::string_view owner) {
  const std::string own = owner.empty() ? kSharedFolder : Sha256Hex(owner).substr(0, 32);
  return project == kDefaultProject ? own : absl::StrCat(project, ".", own);
}

std::string_view ProjectOfFolder(std::string_view folder) {
  const size_t dot = folder.find('.');
  return dot == std::string_view::npos ? kDefaultProject : folder.substr(0, dot);
}

void RemoveTree(const fs::path& folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Owner>> Owner::Open(Platform platform, const fs::path& folder, bool is_shared) {
  ASSIGN_OR_RETURN(std::optional<StateFolder> state, StateFolder::Open(folder));
  if (!state) return absl::FailedPreconditionError("another process uses " + folder.string());
  platform.UseBlobs(folder / "blobs");
  return std::shared_ptr<Owner>(new Owner(std::move(platform), *std::move(state), is_shared));
}

Owner::Owner(Platform platform, StateFolder state, bool is_shared)
    : platform_(std::move(platform)),
      state_(std::move(state)),
      node_(platform_, state_, is_shared),
      last_call_(MonotonicNow()),
      busy_since_(last_call_) {}

void Owner::NoteCall() {
  const absl::MutexLock lock(calls_mutex_);
  const absl::Time now = MonotonicNow();
  if (now - last_call_ > kBlobLifetime / 2) busy_since_ = now;
  last_call_ = now;
}

absl::Duration Owner::IdleTime() {
  const absl::MutexLock lock(calls_mutex_);
  return MonotonicNow() - last_call_;
}

void Owner::KeepBlob(const std::string& id) {
  const absl::MutexLock lock(blobs_mutex_);
  kept_blobs_.insert(id);
}

// Only time with calls in it counts, since a job that was preempted has yet to fetch the blobs of its last results.
void Owner::CollectBlobsIfDue() {
  {
    const absl::MutexLock lock(calls_mutex_);
    if (last_call_ - busy_since_ < kBlobLifetime) return;
    busy_since_ = last_call_;
  }
  const absl::MutexLock lock(blobs_mutex_);
  blobs().Collect(kept_blobs_, absl::Now() - kBlobLifetime).IgnoreError();  // It is tried again in an hour.
  kept_blobs_.clear();
}

absl::StatusOr<std::unique_ptr<Owners>> Owners::Open(const Platform& platform, Tally& tally, const fs::path& state,
                                                     const OwnerLimits& limits) {
  RemoveTree(state / kTrashFolder);
  RETURN_IF_ERROR(CreateFolders(state / kNamedFolder));
  std::unique_ptr<Owners> owners(new Owners(platform, tally, state, limits));
  Platform for_fncall = platform;
  for_fncall.gate = tally.NewFnCallGate();
  ASSIGN_OR_RETURN(owners->fncall_, Owner::Open(for_fncall, state / kFnCallFolder, /*is_shared=*/false));
  RETURN_IF_ERROR(owners->fncall_->node().Claim({}).status());  // Whoever waited for those has gone.
  ASSIGN_OR_RETURN(owners->shared_,
                   Owner::Open(owners->PlatformOf(kDefaultProject), state / kSharedFolder, /*is_shared=*/true));

  const absl::MutexLock lock(owners->mutex_);
  std::error_code error;
  for (fs::directory_iterator entry(state / kNamedFolder, error), end; !error && entry != end; entry.increment(error)) {
    const absl::StatusOr<std::shared_ptr<Owner>> owner = owners->OpenNamed(entry->path().filename());
    if (owner.ok()) owners->named_[entry->path().filename()] = *owner;
    // Giving up here would end the sandboxes that have been adopted so far.
    std::ignore = ReportAndExitCode(WithContext(owner.status(), "gave up an owner's sandboxes"));
  }
  return owners;
}

Platform Owners::PlatformOf(const std::string& project) const {
  Platform platform = platform_;
  platform.gate = tally_.NewGate(project);
  platform.images = ImagesOfProject(platform_.images, project);
  return platform;
}

absl::StatusOr<std::shared_ptr<Owner>> Owners::OpenNamed(const std::string& folder) const {
  return Owner::Open(PlatformOf(std::string(ProjectOfFolder(folder))), state_ / kNamedFolder / folder,
                     /*is_shared=*/folder.ends_with(kSharedFolder));
}

absl::StatusOr<std::shared_ptr<Owner>> Owners::Find(const std::string& project, std::string_view name) {
  const std::string folder = FolderOf(project, name);
  if (folder == kSharedFolder) {
    shared_->NoteCall();
    return shared_;
  }
  const absl::MutexLock lock(mutex_);
  if (closed_) return absl::UnavailableError("the sandbox service is shutting down");
  auto entry = named_.find(folder);
  if (entry == named_.end()) {
    const auto is_sibling = [&](const auto& other) { return ProjectOfFolder(other.first) == project; };
    if (!name.empty() && std::ranges::count_if(named_, is_sibling) >= limits_.max_owners) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the service has all of the ", limits_.max_owners, " owners that --max-owners allows"));
    }
    auto owner = OpenNamed(folder);
    RETURN_IF_ERROR(AsOurFailure(owner.status()));
    entry = named_.emplace(folder, *std::move(owner)).first;
  }
  entry->second->NoteCall();
  return entry->second;
}

std::vector<std::shared_ptr<Owner>> Owners::All() {
  std::vector<std::shared_ptr<Owner>> all = {shared_, fncall_};
  const absl::MutexLock lock(mutex_);
  for (const auto& [folder, owner] : named_) all.push_back(owner);
  return all;
}

Owners::Census Owners::Count(const std::optional<std::string>& project) {
  Census census;
  const auto add = [&](Owner& owner) {
    const Node::Census own = owner.node().Count();
    census.sandboxes.running += own.running;
    census.sandboxes.paused += own.paused;
    census.sandboxes.idle += own.idle;
  };
  if (!project) {
    const Node::Census pools = fncall_->node().Count();
    census.fncall_sandboxes = pools.running + pools.paused + pools.idle;
    add(*shared_);
  }
  const absl::MutexLock lock(mutex_);
  for (const auto& [folder, owner] : named_) {
    if (project && ProjectOfFolder(folder) != *project) continue;
    census.owners += folder.ends_with(kSharedFolder) ? 0 : 1;
    add(*owner);
  }
  return census;
}

bool Owners::FreeOneThatHasFinished() {
  absl::ReleasableMutexLock lock(mutex_);
  const auto finished = std::ranges::find_if(named_, [idle_limit = limits_.idle_limit](const auto& entry) {
    Owner& owner = *entry.second;
    if (entry.second.use_count() > 1) return false;
    return owner.node().ShouldExit(owner.IdleTime() > idle_limit ? idle_limit : absl::InfiniteDuration());
  });
  if (finished == named_.end()) return false;
  const fs::path folder = state_ / kNamedFolder / finished->first;
  named_.erase(finished);
  std::error_code error;
  fs::rename(folder, state_ / kTrashFolder, error);  // Deleting blobs takes too long to do under the lock.
  if (error) RemoveTree(folder);
  lock.Release();
  RemoveTree(state_ / kTrashFolder);
  return true;
}

void Owners::Tend(absl::Duration budget) {
  while (FreeOneThatHasFinished()) continue;
  const std::vector<std::shared_ptr<Owner>> all = All();
  for (const std::shared_ptr<Owner>& owner : all) {
    owner->node().Expire();
    owner->CollectBlobsIfDue();
  }
  const absl::Time end = MonotonicNow() + budget;
  for (const std::shared_ptr<Owner>& owner : all) owner->node().ReclaimMemory(end - MonotonicNow());
}

void Owners::Close() {
  {
    const absl::MutexLock lock(mutex_);
    closed_ = true;
  }
  for (const std::shared_ptr<Owner>& owner : All()) owner->node().Close();
}

void Owners::RemoveFiles() const {
  for (const char* folder : {kSharedFolder, kFnCallFolder, kNamedFolder}) RemoveTree(state_ / folder);
}

}  // namespace baton::sandbox
