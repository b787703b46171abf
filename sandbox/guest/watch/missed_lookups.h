// Learning afterwards that an absent path was looked up, from the entry that this leaves in the kernel's name cache.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace baton::guest {

// The entry tells neither who looked nor how often, and a sandbox's overlay has a cache of its own.
class MissedLookups {
 public:
  // Each pattern is taken as the path that is spelled like it.
  explicit MissedLookups(const std::vector<std::string>& patterns);

  // The paths, absent from a folder that exists, that have got an entry since the last call. Empty before Linux 5.12.
  std::optional<std::vector<std::string>> Take();

 private:
  struct Candidate {
    std::string path;
    bool has_entry = false;
  };

  std::vector<Candidate> candidates_;
};

}  // namespace baton::guest
