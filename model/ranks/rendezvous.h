// How ranks find each other: through files in a folder that they share, with no listener.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

// Each process draws a name at random, and keeps in the file rank-R that name and a hash of all the names that it sees.
// A generation is complete when all files have the same hash. Since the hash covers this process's new name, no file
// that a dead process left behind can have it.
class Rendezvous {
 public:
  Rendezvous(std::filesystem::path folder, int rank, int size);

  // Waits without limit for every rank. Returns an empty folder that only this generation uses. Aborted if another
  // process takes this rank meanwhile.
  absl::StatusOr<std::filesystem::path> Meet();

  // After Meet: whether some rank has been started again, so that this generation has lost a member.
  bool Outdated() const;

 private:
  struct Entry {
    std::string name;  // Empty if there is no file, or one of another format or number of ranks.
    std::string generation;
  };

  std::filesystem::path FileOf(int rank) const;
  std::vector<Entry> ReadEntries() const;
  static std::string GenerationOf(const std::vector<Entry>& entries);
  absl::Status WriteOwnEntry() const;
  void DeleteOtherGenerations() const;

  const std::filesystem::path folder_;
  const int rank_;
  const int size_;
  const std::string header_;
  Entry own_;
};

}  // namespace baton
