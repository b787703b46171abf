// The clients of a sandbox service, kept apart: each owner of each project has its own sandbox ids, epoch and blobs.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "sandbox/node.h"
#include "sandbox/service/quota.h"

namespace baton::sandbox {

// Thread-safe.
class Owner {
 public:
  // Adopts the sandboxes in `folder`. See Node for `is_shared`.
  static absl::StatusOr<std::shared_ptr<Owner>> Open(Platform platform, const std::filesystem::path& folder,
                                                     bool is_shared);

  Node& node() { return node_; }
  const BlobStore& blobs() const { return platform_.blobs; }

  void NoteCall();
  absl::Duration IdleTime();

  // Keeps a blob that is there for at least another hour.
  void KeepBlob(const std::string& id);
  void CollectBlobsIfDue();

 private:
  Owner(Platform platform, StateFolder state, bool is_shared);

  const Platform platform_;
  StateFolder state_;
  Node node_;

  absl::Mutex calls_mutex_;
  absl::Time last_call_ ABSL_GUARDED_BY(calls_mutex_);
  absl::Time busy_since_ ABSL_GUARDED_BY(calls_mutex_);
  absl::Mutex blobs_mutex_;
  absl::flat_hash_set<std::string> kept_blobs_ ABSL_GUARDED_BY(blobs_mutex_);
};

struct OwnerLimits {
  int max_owners = 256;                           // Of each project.
  absl::Duration idle_limit = absl::Seconds(60);  // Then one that has no sandbox is forgotten.
};

// Thread-safe, but Tend and Close are for one thread.
class Owners {
 public:
  // Adopts what an earlier service left in `state`. `tally` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Owners>> Open(const Platform& platform, Tally& tally,
                                                      const std::filesystem::path& state, const OwnerLimits& limits);

  // Makes the owner if it is new, and keeps it while the result is held. "" is the one that the project's other clients
  // share.
  absl::StatusOr<std::shared_ptr<Owner>> Find(const std::string& project, std::string_view name);
  std::shared_ptr<Node> fncall_node() const { return {fncall_, &fncall_->node()}; }

  struct Census {
    Node::Census sandboxes;
    int fncall_sandboxes = 0;
    int owners = 0;
  };
  // Of one project other than the default, and then without FnCall's; or of all.
  Census Count(const std::optional<std::string>& project);

  // Expires sandboxes, reclaims memory for about `budget`, and frees the owners that have finished.
  void Tend(absl::Duration budget);

  // Destroys every sandbox, and refuses all later calls as Unavailable.
  void Close();
  // After Close, once no call is left.
  void RemoveFiles() const;

 private:
  Owners(Platform platform, Tally& tally, std::filesystem::path state, const OwnerLimits& limits)
      : platform_(std::move(platform)), tally_(tally), state_(std::move(state)), limits_(limits) {}

  Platform PlatformOf(const std::string& project) const;
  absl::StatusOr<std::shared_ptr<Owner>> OpenNamed(const std::string& folder) const;
  std::vector<std::shared_ptr<Owner>> All();
  bool FreeOneThatHasFinished();

  const Platform platform_;
  Tally& tally_;
  const std::filesystem::path state_;
  const OwnerLimits limits_;
  std::shared_ptr<Owner> shared_;  // Of the default project. Those of the others are among `named_`.
  std::shared_ptr<Owner> fncall_;

  absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Owner>> named_ ABSL_GUARDED_BY(mutex_);  // By the name of their folder.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace baton::sandbox
