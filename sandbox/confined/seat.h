// A place for one confined sandbox at a time: a user, and a folder in which to build its root.
//
// The folder is IMAGE/seats/N, where IMAGE/files holds the one copy of an image's shared folders. In it:
//   lock       Locked alone to claim the seat, and then shared by node and warden. It names the user until the warden
//              has seen the last process end.
//   root/      The sandbox's root, made anew for each, so that not even an attribute of it is passed on.
//   parked/    Root's own folders between uses: /dev, and the hard links to IMAGE/files.
//   inodes/N   A link whose text is the name of the parked folder with that inode. The agent can rename them.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "sandbox/confined/image_plan.h"
#include "sandbox/confined/users.h"

namespace baton::confined {

// Not thread-safe, but for EndStragglers.
class Seat {
 public:
  // Creates it if need be, and removes what an earlier use has left. Null if it is in use. IMAGE must exist.
  static absl::StatusOr<std::unique_ptr<Seat>> Claim(const std::filesystem::path& folder);

  // Shares the seat of a sandbox that another process started. Null if it has been claimed since.
  static std::unique_ptr<Seat> Join(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return path_; }
  std::filesystem::path image() const { return path_.parent_path().parent_path(); }

  bool has_user() const { return user_.lock.valid(); }
  uid_t user() const { return user_.id; }
  void set_user(User user) { user_ = std::move(user); }

  // Builds the root of a clear seat that has a user, and returns it.
  absl::StatusOr<UniqueFd> Furnish(const ImagePlan& plan);

  // For the warden to hold, the seat's own first.
  std::vector<int> Locks() const { return {lock_.get(), image_lock_.get(), user_.lock.get()}; }

  // Whether no process of the last sandbox can be left.
  bool IsQuiet() const;

  // Once the warden has ended: does its work, if it was killed.
  absl::Status EndStragglers() const;

  // Removes the root of a quiet seat.
  absl::Status Clear();

 private:
  static absl::StatusOr<std::unique_ptr<Seat>> Open(const std::filesystem::path& folder);

  absl::Status Unpark(const std::string& name, int root);
  absl::Status BuildParked(const std::string& name);

  std::filesystem::path path_;
  UniqueFd image_lock_;  // Shared. It keeps IMAGE from being collected.
  UniqueFd lock_;
  User user_;
};

// Locks IMAGE against collection, and notes that it is in use. NotFound if it has been collected.
absl::StatusOr<UniqueFd> HoldImage(const std::filesystem::path& image);

}  // namespace baton::confined
