#include "sandbox/network/event_loop.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>

#include "absl/synchronization/notification.h"
#include "base/clock.h"
#include "base/status.h"

namespace baton::network {

void EventLoop::Mailbox::Post(Callback work) {
  const absl::MutexLock lock(mutex_);
  posted_.push_back(std::move(work));
  ::eventfd_write(bell_.get(), 1);
}

EventLoop::Watch::Watch(EventLoop& loop, UniqueFd fd, OnReady on_ready)
    : loop_(loop), fd_(std::move(fd)), id_(++loop.last_id_) {
  loop_.watches_.emplace(id_, std::move(on_ready));
}

// Closing alone would leave it in the set, since a guest may hold the same file.
EventLoop::Watch::~Watch() {
  Await(0);
  loop_.watches_.erase(id_);
}

bool EventLoop::Watch::Await(uint32_t events) {
  if (events == events_) return true;
  epoll_event event{.events = events, .data = {.u64 = id_}};
  const int operation = events == 0 ? EPOLL_CTL_DEL : events_ == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (::epoll_ctl(loop_.epoll_.get(), operation, fd(), &event) != 0) return false;
  events_ = events;
  return true;
}

UniqueFd EventLoop::Watch::Release() {
  Await(0);
  return std::move(fd_);
}

EventLoop::Timer::Timer(EventLoop& loop, absl::Duration delay, Callback on_time)
    : loop_(loop), key_(MonotonicNow() + delay, ++loop.last_id_) {
  loop_.timers_.emplace(key_, std::move(on_time));
}

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Start() {
  std::unique_ptr<EventLoop> loop(new EventLoop);
  loop->epoll_.Reset(::epoll_create1(EPOLL_CLOEXEC));
  loop->mailbox_->bell_.Reset(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  epoll_event bell{.events = EPOLLIN};
  if (::epoll_ctl(loop->epoll_.get(), EPOLL_CTL_ADD, loop->mailbox_->bell_.get(), &bell) != 0) {
    return ErrnoError("cannot start the network relay");
  }
  loop->thread_ = std::thread(&EventLoop::Run, loop.get());
  return loop;
}

EventLoop::~EventLoop() {
  if (!thread_.joinable()) return;
  mailbox_->Post([this] { stopping_ = true; });
  thread_.join();
}

void EventLoop::Call(absl::FunctionRef<void()> work) {
  absl::Notification done;
  mailbox_->Post([&] {
    work();
    done.Notify();
  });
  done.WaitForNotification();
}

void EventLoop::RunPosted() {
  std::vector<Callback> posted;
  {
    const absl::MutexLock lock(mailbox_->mutex_);
    eventfd_t rings = 0;
    ::eventfd_read(mailbox_->bell_.get(), &rings);
    posted.swap(mailbox_->posted_);
  }
  for (const Callback& work : posted) work();
}

// Returns the milliseconds until the next, or -1.
int EventLoop::RunTimers() {
  while (!timers_.empty()) {
    const absl::Duration left = timers_.begin()->first.first - MonotonicNow();
    if (left > absl::ZeroDuration()) return static_cast<int>(absl::ToInt64Milliseconds(left)) + 1;
    timers_.extract(timers_.begin()).mapped()();
  }
  return -1;
}

void EventLoop::Run() {
  ::pthread_setname_np(::pthread_self(), "baton-relay");
  std::array<epoll_event, 64> events{};
  while (!stopping_) {
    const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), RunTimers());
    for (int index = 0; index < count; ++index) {
      const uint64_t id = events[index].data.u64;
      if (id == 0) {
        RunPosted();
      } else if (const auto watch = watches_.find(id); watch != watches_.end()) {
        const Watch::OnReady survives_the_watch = watch->second;
        survives_the_watch(events[index].events);
      }
    }
  }
}

}  // namespace baton::network
