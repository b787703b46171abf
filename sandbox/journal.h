#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "proto/node_state.pb.h"

namespace baton::sandbox {

// A sandbox's state, in a file of length-prefixed updates. An update is all or nothing if the process is killed, and
// costs one write and no sync. Not thread-safe.
class Journal {
 public:
  // An empty state. The first update creates the file.
  explicit Journal(std::filesystem::path path) : path_(std::move(path)) {}

  static absl::StatusOr<Journal> Read(const std::filesystem::path& path);

  const proto::SandboxState& state() const { return state_; }

  // Merges `update` into the state. A failure is Internal, and leaves the journal unusable.
  absl::Status Append(const proto::SandboxState& update);

 private:
  std::filesystem::path path_;
  proto::SandboxState state_;
  UniqueFd file_;     // Invalid until this process has written the file anew, which drops a torn update.
  int64_t room_ = 0;  // Bytes that may be appended before it is written anew.
};

}  // namespace baton::sandbox
