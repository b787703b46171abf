// What each of a rollout's commands did to its files.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/sandbox.pb.h"
#include "proto/task.pb.h"
#include "storage/blob_store.h"

namespace baton::viewer {

// Follows the files that the task and the record give. Those of the image are unknown until they are first written.
class FileDiffs {
 public:
  FileDiffs(const proto::Task& task, BlobStore blobs);

  // For the setup, whose changes are not shown.
  void Skip(const proto::ExecResult& result);

  // Takes in the changes, and lists each file that they leave different: {path, change, diff, note}. `change` is
  // "written" where the file was not known before, "modified", "deleted" or "linked".
  Json Describe(const proto::ExecResult& result);

 private:
  using Files = std::map<std::string, proto::FileChange>;

  // Returns the files that were touched as they were before, with a DELETED entry for one that was not known.
  Files Apply(const proto::ExecResult& result);
  absl::StatusOr<std::string> TextOf(const proto::FileChange& file);
  void AddDiff(const proto::FileChange& before, const proto::FileChange& after, Json& entry);

  BlobStore blobs_;
  Files files_;
  int64_t bytes_left_;
};

}  // namespace baton::viewer
