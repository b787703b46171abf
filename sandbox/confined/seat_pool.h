// The seats of a scratch folder, which any number of processes share. See seat.h for the layout.
#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "sandbox/confined/image_plan.h"
#include "sandbox/confined/seat.h"
#include "sandbox/confined/users.h"

namespace baton::confined {

// Thread-safe.
class SeatPool {
 public:
  using Layers = std::vector<std::filesystem::path>;

  // `folder` exists, and only root can enter it.
  SeatPool(std::filesystem::path folder, IdRange ids) : folder_(std::move(folder)), ids_(ids) {}

  // The layers are read once, so later changes to them go unseen. The plan's `shared` is empty.
  absl::StatusOr<std::shared_ptr<const ImagePlan>> Plan(const Layers& layers);

  // A clear seat with a user, for the plan of `layers`.
  absl::StatusOr<std::unique_ptr<Seat>> Take(const Layers& layers, const ImagePlan& plan);

  // Clears it if it is quiet. If it is not, a warden may yet hold it, and its next claimant clears it.
  void Return(std::unique_ptr<Seat> seat);

  // Clears the seats that no one holds, and removes the images that no one has used for a day.
  void Collect();

 private:
  absl::Status CopySharedFiles(const Layers& layers, const ImagePlan& plan, const std::filesystem::path& image);

  const std::filesystem::path folder_;
  const IdRange ids_;
  absl::Mutex planning_;  // So that a group's sandboxes read their image once between them.
  absl::Mutex mutex_;
  std::map<Layers, std::shared_ptr<const ImagePlan>> plans_ ABSL_GUARDED_BY(mutex_);
  std::list<std::unique_ptr<Seat>> idle_ ABSL_GUARDED_BY(mutex_);  // The last returned first.
};

}  // namespace baton::confined
