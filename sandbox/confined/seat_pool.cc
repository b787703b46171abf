#include "sandbox/confined/seat_pool.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/confined/trees.h"

namespace baton::confined {
namespace {

constexpr size_t kMostPlans = 64;
constexpr size_t kMostIdleSeats = 256;  // Each holds three descriptors.
constexpr absl::Duration kUnusedImageLife = absl::Hours(24);

std::vector<std::string> NamesIn(const fs::path& path) {
  const absl::StatusOr<UniqueFd> folder = OpenFolder(AT_FDCWD, path);
  return folder.ok() ? ListNames(folder->get()).value_or(std::vector<std::string>()) : std::vector<std::string>();
}

void ClearAbandonedSeats(const fs::path& image) {
  for (const std::string& name : NamesIn(image / "seats")) {
    const fs::path seat = image / "seats" / name;
    if (::access((seat / "root").c_str(), F_OK) == 0) Seat::Claim(seat).IgnoreError();
  }
}

void RemoveIfUnused(const fs::path& image) {
  const absl::StatusOr<UniqueFd> folder = OpenFolder(AT_FDCWD, image);
  struct stat info{};
  if (!folder.ok() || ::flock(folder->get(), LOCK_EX | LOCK_NB) != 0 || ::fstat(folder->get(), &info) != 0) return;
  const bool is_half_removed = image.has_extension();
  if (!is_half_removed && absl::TimeFromTimespec(info.st_mtim) > absl::Now() - kUnusedImageLife) return;
  // Renamed first, so that no one takes what a crash has left of it for the whole.
  const fs::path doomed = is_half_removed ? image : fs::path(absl::StrCat(image.string(), ".", info.st_ino));
  if (::rename(image.c_str(), doomed.c_str()) == 0) RemoveTree(AT_FDCWD, doomed).IgnoreError();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ImagePlan>> SeatPool::Plan(const Layers& layers) {
  const auto find = [&] {
    const absl::MutexLock lock(mutex_);
    const auto known = plans_.find(layers);
    return known == plans_.end() ? nullptr : known->second;
  };
  if (auto plan = find()) return plan;
  const absl::MutexLock turn(planning_);
  if (auto plan = find()) return plan;
  ASSIGN_OR_RETURN(ImagePlan plan, PlanImage(layers));
  plan.shared = std::vector<ImageEntry>();
  const absl::MutexLock lock(mutex_);
  if (plans_.size() == kMostPlans) plans_.clear();
  return plans_[layers] = std::make_shared<const ImagePlan>(std::move(plan));
}

// Links to the layers' own files would have their owners and modes, which may let the agent write or not read them.
absl::Status SeatPool::CopySharedFiles(const Layers& layers, const ImagePlan& plan, const fs::path& image) {
  const fs::path files = image / "files";
  if (::access(files.c_str(), F_OK) == 0) return absl::OkStatus();
  const UniqueFd turn(::open((image / "copying").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (TEMP_FAILURE_RETRY(::flock(turn.get(), LOCK_EX)) != 0) return ErrnoError("cannot lock " + image.string());
  if (::access(files.c_str(), F_OK) == 0) return absl::OkStatus();
  Collect();
  ASSIGN_OR_RETURN(const ImagePlan whole, PlanImage(layers));
  if (whole.shared_key != plan.shared_key) {
    const absl::MutexLock lock(mutex_);
    plans_.erase(layers);
    return absl::UnavailableError("the image changed while it was read");
  }
  const fs::path partial = image / "partial";
  RETURN_IF_ERROR(RemoveTree(AT_FDCWD, partial));
  ASSIGN_OR_RETURN(const UniqueFd folder, MakeFolder(AT_FDCWD, partial, 0700, 0));
  RETURN_IF_ERROR(CopyEntries(whole.shared, folder.get(), 0));
  RETURN_IF_ERROR(CreateFolders(image / "seats"));
  return ::rename(partial.c_str(), files.c_str()) == 0 ? absl::OkStatus()
                                                       : ErrnoError("cannot create " + files.string());
}

absl::StatusOr<std::unique_ptr<Seat>> SeatPool::Take(const Layers& layers, const ImagePlan& plan) {
  const fs::path image = folder_ / plan.shared_key;
  {
    const absl::MutexLock lock(mutex_);
    const auto idle = std::ranges::find(idle_, image, &Seat::image);
    if (idle != idle_.end()) {
      std::unique_ptr<Seat> seat = std::move(*idle);
      idle_.erase(idle);
      return seat;
    }
  }
  if (::mkdir(image.c_str(), 0700) != 0 && errno != EEXIST) return ErrnoError("cannot create " + image.string());
  const absl::StatusOr<UniqueFd> hold = HoldImage(image);
  if (absl::IsNotFound(hold.status())) return absl::UnavailableError(hold.status().message());
  RETURN_IF_ERROR(hold.status());
  RETURN_IF_ERROR(CopySharedFiles(layers, plan, image));
  std::unique_ptr<Seat> seat;
  for (int number = 0; seat == nullptr; ++number) {
    ASSIGN_OR_RETURN(seat, Seat::Claim(image / "seats" / absl::StrCat(number)));
  }
  ASSIGN_OR_RETURN(User user, ClaimUser(ids_));
  seat->set_user(std::move(user));
  return seat;
}

void SeatPool::Return(std::unique_ptr<Seat> seat) {
  if (!seat->IsQuiet() || !seat->Clear().ok() || !seat->has_user()) return;
  const absl::MutexLock lock(mutex_);
  idle_.push_front(std::move(seat));
  if (idle_.size() > kMostIdleSeats) idle_.pop_back();
}

void SeatPool::Collect() {
  for (const std::string& name : NamesIn(folder_)) {
    if (!fs::path(name).has_extension()) ClearAbandonedSeats(folder_ / name);
    RemoveIfUnused(folder_ / name);
  }
}

}  // namespace baton::confined
