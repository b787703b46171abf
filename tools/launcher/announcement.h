// The coordinator's address, in the run's folder, where workers and the Python package look for it.
#pragma once

#include <string>

#include "absl/strings/strip.h"
#include "base/files.h"
#include "rollout/record/run_folder.h"

namespace baton {

inline fs::path AnnouncementFile(const RunFolder& folder) { return folder.root / "coordinator"; }

inline absl::Status AnnounceCoordinator(const RunFolder& folder, const std::string& address) {
  return WriteFileAtomically(AnnouncementFile(folder), address + "\n");
}

inline void WithdrawAnnouncement(const RunFolder& folder) {
  std::error_code ignored;
  fs::remove(AnnouncementFile(folder), ignored);
}

// Empty if there is none. That coordinator may have died.
inline std::string AnnouncedCoordinator(const RunFolder& folder) {
  return std::string(absl::StripSuffix(ReadFile(AnnouncementFile(folder)).value_or(""), "\n"));
}

}  // namespace baton
