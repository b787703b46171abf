// What has been seen since the last result, in bounded memory.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "sandbox/guest/protocol.h"
#include "sandbox/guest/watch/watched_paths.h"

namespace baton::guest {

// Each pattern has its own room for each kind of access, as each program has for its arguments, so that a flood hides
// nothing of another sort. When room runs short, entries lose detail; when it runs out, a gap says so. Thread-safe.
class EvidenceLog {
 public:
  void AddAccess(Observation::Kind kind, const WatchedPath& watched, const std::string& program);
  // By an unknown program, unless an attempt at its pattern is listed.
  void AddUnlistedAttempt(const WatchedPath& watched);
  void AddExecution(const std::string& program, std::vector<std::string> arguments);
  void AddConnection(const std::string& address, const std::string& program);
  void AddGap(const std::string& sentence);

  // Encoded Observations, in the order in which each was first made. Leaves the log empty.
  std::vector<std::string> Take();

 private:
  struct Content {
    std::vector<Observation> observations;
    std::map<std::string, size_t> positions;  // By the encoding with a count of 0.
    std::map<std::string, int> entries_by_room;
    size_t access_bytes = 0;
    int argument_lists = 0;
  };

  // False if it is new, and `room` has `limit` entries already.
  bool Count(Observation observation, const std::string& room, int limit);
  void CountGap(const std::string& sentence);

  // Not std::mutex, which in a static program may take the process for single-threaded and do nothing.
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  Content content_;
};

}  // namespace baton::guest
