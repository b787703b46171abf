// The folder through which a node hands its epoch and its sandboxes to the next.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace baton::sandbox {

inline constexpr uint32_t kStateVersion = 5;

struct SandboxFiles {
  std::filesystem::path journal;
  std::filesystem::path lease;
  std::filesystem::path socket;
  std::filesystem::path settings;
  std::filesystem::path machine;  // A folder, for a virtual machine.

  void Remove() const;
};

// Locked for as long as it lives. Not thread-safe.
class StateFolder {
 public:
  // Creates the folder if it is missing. Empty if another node has it; FailedPrecondition if it is of another version.
  static absl::StatusOr<std::optional<StateFolder>> Open(const std::filesystem::path& path);

  std::filesystem::path cgroup_record() const { return path_ / "cgroups"; }

  uint64_t epoch() const { return epoch_; }
  // Must succeed once before any sandbox is stored, since it also writes the version. Failure is Internal.
  absl::Status StoreEpoch(uint64_t epoch);

  // Every sandbox of this boot of which any file was there at Open.
  const std::vector<SandboxFiles>& inherited() const { return inherited_; }
  SandboxFiles NewSandbox() { return FilesOf(next_number_++); }

  // Removes the epoch and the version, for a node that ends for good.
  void Forget() const;

 private:
  StateFolder(std::filesystem::path path, UniqueFd lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  absl::Status Load();
  SandboxFiles FilesOf(uint64_t number) const;

  std::filesystem::path path_;
  UniqueFd lock_;
  uint64_t epoch_ = 0;
  bool stored_ = false;
  std::vector<SandboxFiles> inherited_;
  uint64_t next_number_ = 0;
};

// Any failure of our own files or system calls as Internal: their codes would be mistaken for those of the protocol.
absl::Status AsOurFailure(const absl::Status& status);

}  // namespace baton::sandbox
