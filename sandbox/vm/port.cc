#include "sandbox/vm/port.h"

#include <openssl/rand.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cstring>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "sandbox/guest/protocol.h"

namespace baton::vm {
namespace {

std::string RandomBytes(int count) {
  std::string bytes(count, '\0');
  CHECK_EQ(::RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), count), 1);
  return bytes;
}

int64_t RandomNumber() {
  int64_t number = 0;
  std::memcpy(&number, RandomBytes(sizeof number - 1).data(), sizeof number - 1);
  return number + 1;
}

}  // namespace

Port::Port(std::function<void()> on_silence)
    : on_silence_(std::move(on_silence)),
      bell_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)),
      node_(RandomNumber()),
      link_(2 * StreamData::kMaxBytes,
            [this](const wire::Frame& frame) {
              mutex_.AssertHeld();
              Handle(frame);
            }),
      thread_(&Port::Run, this) {
  if (!bell_.valid()) End(State::kClosed);
}

Port::~Port() {
  End(State::kClosed);
  thread_.join();
}

void Port::Ring() const { ::eventfd_write(bell_.get(), 1); }

void Port::Run() {
  constexpr int kSilenceMillis = 500;
  for (std::vector<pollfd> watches;;) {
    {
      const absl::MutexLock lock(mutex_);
      const Multiplexer::State state = link_.Advance(watches);
      if (state != Multiplexer::State::kOpen) {
        EndLocked(state == Multiplexer::State::kHungUp ? State::kHungUp : State::kBrokenByGuest);
      }
      if (state_ != State::kOpen) return;
      watches = {{.fd = bell_.get(), .events = POLLIN}};
      link_.AddWatches(watches);
    }
    if (::poll(watches.data(), watches.size(), kSilenceMillis) == 0) on_silence_();
    eventfd_t rings = 0;
    if (watches.front().revents != 0) ::eventfd_read(bell_.get(), &rings);
  }
}

void Port::Handle(const wire::Frame& frame) {
  if (const auto held = frame.As<Held>(); held && held->number == awaited_hold_) awaited_hold_ = 0;
  if (const auto kills = frame.As<MemoryKills>()) memory_kills_ = kills->count;
  if (const auto done = frame.As<guest::Done>()) boot_error_ = done->error;
}

void Port::Connect(UniqueFd socket) {
  const absl::MutexLock lock(mutex_);
  link_.SetPort(std::move(socket));
  Ring();
}

absl::StatusOr<UniqueFd> Port::Dial() {
  int ends[2] = {-1, -1};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
    return ErrnoError("cannot create a socket");
  UniqueFd callers(ends[0]);
  UniqueFd ours(ends[1]);
  const absl::MutexLock lock(mutex_);
  if (state_ != State::kOpen) return UniqueFd();
  link_.Send(OpenStream{++last_number_});
  link_.AddStream(last_number_, std::move(ours));
  Ring();
  return callers;
}

void Port::Wake(Awakening how) {
  const absl::MutexLock lock(mutex_);
  link_.ReleaseWith(vm::Wake{.node = node_,
                             .unix_nanos = absl::GetCurrentTimeNanos(),
                             .entropy = how == Awakening::kSame ? "" : RandomBytes(32),
                             .identity = how == Awakening::kNewMachine ? RandomBytes(16) : ""});
  Ring();
}

void Port::Hold() {
  const absl::MutexLock lock(mutex_);
  awaited_hold_ = ++last_number_;
  link_.HoldAfter(vm::Hold{awaited_hold_});
  Ring();
}

bool Port::AwaitHeld(absl::Duration patience) {
  const absl::MutexLock lock(mutex_);
  const auto is_over = [this]()
                           ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return awaited_hold_ == 0 || state_ != State::kOpen; };
  mutex_.AwaitWithTimeout(absl::Condition(&is_over), patience);
  return awaited_hold_ == 0;
}

std::optional<std::string> Port::AwaitBoot(absl::Duration patience) {
  const absl::MutexLock lock(mutex_);
  const auto is_over = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return boot_error_ || state_ != State::kOpen; };
  mutex_.AwaitWithTimeout(absl::Condition(&is_over), patience);
  return boot_error_;
}

void Port::EndLocked(State reason) {
  if (state_ == State::kOpen) state_ = reason;
  link_.Reset();
  link_.SetPort({});
  Ring();
}

void Port::End(State reason) {
  const absl::MutexLock lock(mutex_);
  EndLocked(reason);
}

Port::State Port::state() const {
  const absl::MutexLock lock(mutex_);
  return state_;
}

int64_t Port::memory_kills() const {
  const absl::MutexLock lock(mutex_);
  return memory_kills_;
}

}  // namespace baton::vm
