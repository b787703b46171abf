#include "sandbox/guest/watch/evidence_log.h"

#include <climits>
#include <utility>

#include "sandbox/guest/wire.h"

namespace baton::guest {
namespace {

constexpr size_t kLongestSubject = 1024;
constexpr size_t kLongestProgram = 256;
constexpr int kExactAccesses = 32;  // For a pattern and a kind.
constexpr int kAccesses = 64;
constexpr size_t kAccessBytes = 256 << 10;  // Beyond it, only the first of each pattern and kind is kept.
constexpr int kArgumentListsOfOneProgram = 32;
constexpr int kArgumentLists = 256;
constexpr int kPrograms = 256;
constexpr int kConnections = 128;

std::string RoomOf(Observation::Kind kind, const WatchedPath& watched) {
  return std::to_string(watched.pattern) + ' ' + std::to_string(static_cast<int>(kind));
}

class PthreadLock {
 public:
  explicit PthreadLock(pthread_mutex_t& mutex) : mutex_(mutex) { ::pthread_mutex_lock(&mutex_); }
  PthreadLock(const PthreadLock&) = delete;
  PthreadLock& operator=(const PthreadLock&) = delete;
  ~PthreadLock() { ::pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t& mutex_;
};

}  // namespace

bool EvidenceLog::Count(Observation observation, const std::string& room, int limit) {
  observation.subject = observation.subject.substr(0, kLongestSubject);
  observation.program = observation.program.substr(0, kLongestProgram);
  std::string key = wire::Encode(observation);
  auto position = content_.positions.find(key);
  if (position == content_.positions.end()) {
    if (limit == 0 || content_.entries_by_room[room] >= limit) return false;
    ++content_.entries_by_room[room];
    if (observation.kind <= Observation::Kind::kAttempt) content_.access_bytes += key.size();
    if (!observation.arguments.empty()) ++content_.argument_lists;
    position = content_.positions.emplace(std::move(key), content_.observations.size()).first;
    content_.observations.push_back(std::move(observation));
  }
  ++content_.observations[position->second].count;
  return true;
}

void EvidenceLog::CountGap(const std::string& sentence) { Count({Observation::Kind::kGap, sentence}, "gaps", INT_MAX); }

void EvidenceLog::AddAccess(Observation::Kind kind, const WatchedPath& watched, const std::string& program) {
  const PthreadLock lock(mutex_);
  const std::string room = RoomOf(kind, watched);
  const bool is_full = content_.access_bytes > kAccessBytes;
  if (Count({kind, watched.path, program}, room, is_full ? 1 : kExactAccesses)) return;
  if (Count({kind, watched.top, program}, room, is_full ? 1 : kAccesses)) return;
  CountGap("Too many different uses of one watched pattern were made to list them all.");
}

void EvidenceLog::AddUnlistedAttempt(const WatchedPath& watched) {
  const PthreadLock lock(mutex_);
  Count({Observation::Kind::kAttempt, watched.path}, RoomOf(Observation::Kind::kAttempt, watched), 1);
}

void EvidenceLog::AddExecution(const std::string& program, std::vector<std::string> arguments) {
  const PthreadLock lock(mutex_);
  const int lists = content_.argument_lists < kArgumentLists ? kArgumentListsOfOneProgram : 0;
  if (!arguments.empty() && Count({Observation::Kind::kExecution, program, "", std::move(arguments)}, program, lists)) {
    return;
  }
  if (Count({Observation::Kind::kExecution, program}, "programs", kPrograms)) return;
  CountGap("Too many different programs were executed to list them all.");
}

void EvidenceLog::AddConnection(const std::string& address, const std::string& program) {
  const PthreadLock lock(mutex_);
  const std::string room = address.starts_with('/') || address.starts_with('@') ? "unix sockets" : "addresses";
  if (Count({Observation::Kind::kConnection, address, program}, room, kConnections)) return;
  CountGap("Too many different connections were refused to list them all.");
}

void EvidenceLog::AddGap(const std::string& sentence) {
  const PthreadLock lock(mutex_);
  CountGap(sentence);
}

std::vector<std::string> EvidenceLog::Take() {
  const PthreadLock lock(mutex_);
  Content content = std::exchange(content_, {});
  std::vector<std::string> encoded;
  encoded.reserve(content.observations.size());
  for (Observation& observation : content.observations) encoded.push_back(wire::Encode(std::move(observation)));
  return encoded;
}

}  // namespace baton::guest
