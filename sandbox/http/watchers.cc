#include "sandbox/http/watchers.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/clock.h"

namespace baton::sandbox::http {
namespace {

using FileEvents = Subscription<proto::FileEvent>;

constexpr int kMaxWatchersOfSandbox = 32;
constexpr size_t kMaxWatchers = 4096;
constexpr size_t kMaxEventsOfPoll = 10'000;
constexpr absl::Duration kWatcherPatience = absl::Hours(1);

absl::StatusOr<std::unique_ptr<FileEvents>> BeginWatch(const Session& session, const Fields& request) {
  proto::WatchFilesRequest watch;
  *watch.mutable_folder() = session.File(request.Text("path"));
  watch.set_recursive(request.Flag("recursive"));
  RETURN_IF_ERROR(request.status());
  auto events =
      std::make_unique<FileEvents>(session.caller, session.caller.backend.files, &FilesStub::PrepareAsyncWatch, watch);
  RETURN_IF_ERROR(events->First().status());
  return events;
}

Json DescribeChange(const proto::FileEvent& event) {
  static const std::map<int, std::string> kTypes = {{proto::FileEvent::CREATED, "CREATE"},
                                                    {proto::FileEvent::WRITTEN, "WRITE"},
                                                    {proto::FileEvent::REMOVED, "REMOVE"},
                                                    {proto::FileEvent::RENAMED, "RENAME"},
                                                    {proto::FileEvent::MODE_CHANGED, "CHMOD"}};
  const auto type = kTypes.find(event.kind());
  return {{"name", event.name()}, {"type", "EVENT_TYPE_" + (type == kTypes.end() ? "UNSPECIFIED" : type->second)}};
}

}  // namespace

absl::Status StreamChanges(const Session& session, const Fields& request, Outbox& outbox) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FileEvents> events, BeginWatch(session, request));
  for (Json message = {{"start", Json::object()}}; !events->has_ended();) {
    RETURN_IF_ERROR(outbox.Send(message));
    const proto::FileEvent* event = events->Next(outbox.wake_time());
    message = event != nullptr ? Json{{"filesystem", DescribeChange(*event)}} : Json{{"keepalive", Json::object()}};
  }
  return events->status();
}

struct Watchers::Watcher {
  // Takes what has come, waiting `quiet` for each further event.
  void Gather(absl::Duration quiet) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const absl::Time end = absl::Now() + 10 * quiet + absl::Milliseconds(1);
    while (gathered.size() < kMaxEventsOfPoll && absl::Now() < end) {
      const proto::FileEvent* event = events->Next(absl::Now() + quiet);
      if (event == nullptr) break;
      gathered.push_back(DescribeChange(*event));
    }
  }

  absl::Mutex mutex;
  std::unique_ptr<FileEvents> events;
  Json gathered = Json::array();
  absl::Time last_poll = MonotonicNow();
};

void Watchers::Sweep() {
  if (MonotonicNow() < last_sweep_ + absl::Seconds(1)) return;
  std::erase_if(watchers_, [](const auto& entry) {
    Watcher& watcher = *entry.second;
    if (!watcher.mutex.try_lock()) return false;
    watcher.Gather(absl::ZeroDuration());
    const bool is_over = absl::IsUnavailable(AsEnvdError(watcher.events->status())) ||
                         MonotonicNow() > watcher.last_poll + kWatcherPatience;
    watcher.mutex.unlock();
    return is_over;
  });
  last_sweep_ = MonotonicNow();
}

absl::StatusOr<Json> Watchers::Create(const Session& session, const Fields& request) {
  // The call must outlast this request's connection, but not before it has begun.
  std::stop_source not_begun;
  const std::stop_callback give_up(session.caller.cancelled, [&] { not_begun.request_stop(); });
  Session lasting = session;
  lasting.caller.cancelled = not_begun.get_token();
  const auto watcher = std::make_shared<Watcher>();
  ASSIGN_OR_RETURN(watcher->events, BeginWatch(lasting, request));

  const absl::MutexLock lock(mutex_);
  Sweep();
  const auto is_sibling = [&](const auto& entry) { return entry.first.first == session.UniqueName(); };
  if (watchers_.size() >= kMaxWatchers || std::ranges::count_if(watchers_, is_sibling) >= kMaxWatchersOfSandbox) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a sandbox may have ", kMaxWatchersOfSandbox, " watchers, and the service ", kMaxWatchers));
  }
  const std::string id = absl::StrCat("w", absl::GetCurrentTimeNanos());  // Not one from before a restart.
  watchers_[{session.UniqueName(), id}] = watcher;
  return Json{{"watcherId", id}};
}

absl::StatusOr<std::shared_ptr<Watchers::Watcher>> Watchers::Find(const Key& key) {
  const absl::MutexLock lock(mutex_);
  const auto found = watchers_.find(key);
  if (found == watchers_.end()) return absl::NotFoundError("no watcher " + key.second.substr(0, 100));
  return found->second;
}

absl::StatusOr<Json> Watchers::Poll(const Session& session, const Fields& request) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Watcher> watcher, Find({session.UniqueName(), request.Text("watcherId")}));
  const absl::MutexLock lock(watcher->mutex);
  watcher->last_poll = MonotonicNow();
  watcher->Gather(absl::Milliseconds(20));
  if (watcher->gathered.empty()) RETURN_IF_ERROR(watcher->events->status());
  return Json{{"events", std::exchange(watcher->gathered, Json::array())}};
}

absl::StatusOr<Json> Watchers::Remove(const Session& session, const Fields& request) {
  const Key key = {session.UniqueName(), request.Text("watcherId")};
  ASSIGN_OR_RETURN(const std::shared_ptr<Watcher> outlives_lock, Find(key));
  const absl::MutexLock lock(mutex_);
  watchers_.erase(key);
  return Json::object();
}

}  // namespace baton::sandbox::http
