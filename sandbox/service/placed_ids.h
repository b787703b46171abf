// Which of a gateway's sandboxes each of a job's ids stands for.
//
// A job may create an id again after its sandbox was lost, and the node that had it may then come back. So each
// creation gets an id of its own on the nodes, and one that has been given up is never used again. That is synced
// before the job hears of it. A new entry is not, since to lose one only costs a rebuild.
//
// The folder has a file ID.placed for each, which holds "1 NODE~ID.RANDOM\n", where 1 is the version.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace baton::sandbox {

// Ids have passed CheckSandboxId. Failures of the folder are Internal. Thread-safe.
class PlacedIds {
 public:
  // Creates the folder. FailedPrecondition if it holds a newer version.
  static absl::StatusOr<std::unique_ptr<PlacedIds>> Open(const std::filesystem::path& folder);

  std::optional<std::string> Find(const std::string& id);
  // From the gateway's id to the job's.
  std::map<std::string, std::string> Inverse();

  struct Creation {
    std::string id_on_node;
    bool is_new = false;  // Otherwise an earlier attempt may have made it, and nothing has used it.
  };
  Creation BeginCreation(const std::string& id);
  // For an attempt that is known to have made nothing.
  void CancelCreation(const std::string& id, const Creation& creation);
  // Does nothing if another attempt came first. Unavailable if the id was forgotten meanwhile.
  absl::Status Record(const std::string& id, const Creation& creation, const std::string& placed);

  // With `placed`, only if the id still stands for that.
  absl::Status Forget(const std::string& id, const std::optional<std::string>& placed = std::nullopt);
  absl::Status ForgetAllBut(const std::set<std::string>& ids);

  // Those of the gateway's ids that no id stands for, or is about to.
  std::set<std::string> Strays(std::set<std::string> placed);

 private:
  explicit PlacedIds(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path FileOf(const std::string& id) const;
  absl::Status Erase(const std::string& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path folder_;
  absl::Mutex mutex_;
  std::map<std::string, std::string> placed_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::string> being_created_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::sandbox
