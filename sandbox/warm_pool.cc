#include "sandbox/warm_pool.h"

#include <poll.h>

#include <algorithm>
#include <utility>

namespace baton::sandbox {
namespace {

constexpr size_t kShelves = 8;
constexpr size_t kReadyPerShelf = 4;

// A waiting guest says nothing, so anything to read is the end of its stream.
bool IsWaiting(container::Container& container) {
  pollfd guest{.fd = container.guest().fd(), .events = POLLIN};
  return ::poll(&guest, 1, 0) == 0;
}

}  // namespace

WarmPool::~WarmPool() {
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
  }
  if (refiller_.joinable()) refiller_.join();
}

absl::StatusOr<std::unique_ptr<container::Container>> WarmPool::Take(const container::Blueprint& blueprint,
                                                                     std::shared_ptr<void> layers) {
  std::unique_ptr<container::Container> taken;
  std::list<Shelf> evicted;  // Destroyed outside the lock.
  {
    const absl::MutexLock lock(mutex_);
    if (!refiller_.joinable()) refiller_ = std::thread([this] { Refill(); });
    auto shelf = std::ranges::find(shelves_, blueprint, &Shelf::blueprint);
    if (shelf == shelves_.end()) shelf = shelves_.insert(shelf, Shelf{blueprint, std::move(layers)});
    shelves_.splice(shelves_.begin(), shelves_, shelf);
    if (shelves_.size() > kShelves) evicted.splice(evicted.end(), shelves_, std::prev(shelves_.end()));
    if (!shelf->ready.empty()) {
      taken = std::move(shelf->ready.front());
      shelf->ready.pop_front();
    }
    has_gaps_ = true;
  }
  if (taken != nullptr && IsWaiting(*taken)) return taken;
  return backend_.Start(blueprint);
}

void WarmPool::Refill() {
  const auto is_needed = [this] { return has_gaps_ || closing_; };
  const absl::MutexLock lock(mutex_);
  while (mutex_.Await(absl::Condition(&is_needed)), !closing_) {
    const auto lacking =
        std::ranges::find_if(shelves_, [](const Shelf& shelf) { return shelf.ready.size() < kReadyPerShelf; });
    has_gaps_ = lacking != shelves_.end();
    if (!has_gaps_) continue;
    const container::Blueprint blueprint = lacking->blueprint;
    mutex_.unlock();
    absl::StatusOr<std::unique_ptr<container::Container>> started = backend_.Start(blueprint);
    mutex_.lock();
    const auto shelf = std::ranges::find(shelves_, blueprint, &Shelf::blueprint);
    if (shelf == shelves_.end()) continue;
    if (started.ok()) {
      shelf->ready.push_back(*std::move(started));
    } else {
      shelves_.erase(shelf);  // The next Take meets the error itself.
    }
  }
}

}  // namespace baton::sandbox
