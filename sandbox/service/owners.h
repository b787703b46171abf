// The clients of a sandbox service, kept apart: each owner has its own sandbox ids, epoch and blobs.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "sandbox/node.h"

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
  int max_owners = 256;
  absl::Duration idle_limit = absl::Seconds(60);  // Then one that has no sandbox is forgotten.
};

// Thread-safe, but Tend and Close are for one thread.
class Owners {
 public:
  // Adopts what an earlier service left in `state`. FnCall's sandboxes pass `fncall_gate` instead of the platform's.
  static absl::StatusOr<std::unique_ptr<Owners>> Open(const Platform& platform, std::shared_ptr<Gate> fncall_gate,
                                                      const std::filesystem::path& state, const OwnerLimits& limits);

  // Makes the owner if it is new, and keeps it while the result is held. "" is the one that other clients share.
  absl::StatusOr<std::shared_ptr<Owner>> Find(std::string_view name);
  std::shared_ptr<Node> fncall_node() const { return {fncall_, &fncall_->node()}; }

  struct Census {
    Node::Census sandboxes;
    int fncall_sandboxes = 0;
    int owners = 0;
  };
  Census Count();

  // Expires sandboxes, reclaims memory for about `budget`, and frees the owners that have finished.
  void Tend(absl::Duration budget);

  // Destroys every sandbox, and refuses all later calls as Unavailable.
  void Close();
  // After Close, once no call is left.
  void RemoveFiles() const;

 private:
  Owners(Platform platform, std::filesystem::path state, const OwnerLimits& limits)
      : platform_(std::move(platform)), state_(std::move(state)), limits_(limits) {}

  std::vector<std::shared_ptr<Owner>> All();
  bool FreeOneThatHasFinished();

  const Platform platform_;
  const std::filesystem::path state_;
  const OwnerLimits limits_;
  std::shared_ptr<Owner> shared_;
  std::shared_ptr<Owner> fncall_;

  absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Owner>> named_ ABSL_GUARDED_BY(mutex_);  // By the name of their folder.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace baton::sandbox
