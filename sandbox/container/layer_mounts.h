// Mounts of a sandbox's lower layers, for its first process to attach.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/unique_fd.h"

namespace baton::container {

// Each sandbox gets copies of its own, so that starting one costs the same however many layers the node has.
// Thread-safe.
class LayerMounts {
 public:
  // `host_id` is the user that sandbox root stands for.
  explicit LayerMounts(int64_t host_id) : host_id_(host_id) {}

  // An unattached mount of `folder`, in which the folder's owner appears as sandbox root. Where the kernel or the file
  // system cannot do that, its files are read-only.
  absl::StatusOr<UniqueFd> Clone(const std::filesystem::path& folder);

 private:
  int NamespaceMapping(uid_t uid, gid_t gid);

  const int64_t host_id_;
  absl::Mutex mutex_;
  std::map<std::pair<uid_t, gid_t>, UniqueFd> namespaces_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::container
