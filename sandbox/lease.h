#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace baton::sandbox {

// The node's side of guest::LeaseWords. Times are those of MonotonicNow, and failures to write are Internal. Calls that
// concern different words may be concurrent.
class Lease {
 public:
  // It starts out expired, with its clock running. An empty `path` keeps it in memory.
  static absl::StatusOr<Lease> Create(const std::filesystem::path& path);
  static absl::StatusOr<Lease> Open(const std::filesystem::path& path);

  int fd() const { return file_.get(); }

  bool clock_is_stopped() const;
  absl::Status SetClockStopped(bool stopped) const;
  // The sandbox's clock. Only differences have a meaning.
  absl::Duration ReadClock() const;

  // Far in the future during a call.
  absl::Time expiry() const;
  absl::Status SetExpiry(absl::Time expiry) const;
  absl::Status Revoke() const { return SetExpiry(absl::UnixEpoch()); }

  int64_t survived_kills() const;

 private:
  explicit Lease(UniqueFd file) : file_(std::move(file)) {}

  int64_t Read(size_t offset) const;
  absl::Status Write(size_t offset, int64_t word) const;

  UniqueFd file_;
};

}  // namespace baton::sandbox
