// Which of a machine's processes are alive, and which reads of layers have failed.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace baton::image {

// A locked file in the scratch folder, which stays behind, unlocked, if its process is killed.
class Presence {
 public:
  enum class Role { kNode, kDataServer };

  static absl::StatusOr<std::unique_ptr<Presence>> Create(const std::filesystem::path& scratch, Role role);
  ~Presence();

  // Without "@".
  std::string name() const { return path_.filename(); }

  // A data server calls it each second, so that the time of its death is known.
  void Beat() const;

 private:
  Presence(std::filesystem::path path, UniqueFd lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  const std::filesystem::path path_;
  const UniqueFd lock_;
};

bool IsAlive(const std::filesystem::path& scratch, const std::string& name);

// Whether a data server that started before `started_before` may have been killed since `since`.
bool WasDataServerKilled(const std::filesystem::path& scratch, absl::Time started_before, absl::Time since);

// Keeps only each layer's latest.
absl::Status RecordFailure(const std::filesystem::path& scratch, const std::string& digest, std::string_view message);
absl::Status RecordedFailureSince(const std::filesystem::path& scratch, const std::string& digest, absl::Time since);

// InfinitePast if it is missing.
absl::Time ModificationTime(const std::filesystem::path& path);

}  // namespace baton::image
