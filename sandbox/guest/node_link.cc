#include "sandbox/guest/node_link.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/files.h"
#include "sandbox/guest/oom_kills.h"
#include "sandbox/guest/relay.h"

namespace baton::guest {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

nanoseconds MachineTime() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

NodeLink::NodeLink(wire::Channel node, const Configure& setup, std::vector<UniqueFd> fds, UniqueFd layer)
    : node_(std::move(node)), time_to_live_(setup.time_to_live_millis), ignores_pauses_(setup.ignores_pauses) {
  const UniqueFd lease = wire::TakeFirst(fds);
  if (setup.has_listener) listener_ = wire::TakeFirst(fds);
  if (setup.has_freezer) freezer_ = wire::TakeFirst(fds);
  memory_counters_ = wire::TakeFirst(fds);
  void* words = ::mmap(nullptr, sizeof(LeaseWords), PROT_READ | PROT_WRITE, MAP_SHARED, lease.get(), 0);
  if (words == MAP_FAILED) ::_exit(EXIT_FAILURE);
  lease_ = static_cast<LeaseWords*>(words);
  if (!setup.has_listener) return;
  // It listens already, but the kernel tells whoever connects the pid of the last process to say so.
  if (::listen(listener_.get(), SOMAXCONN) != 0) ::_exit(EXIT_FAILURE);
  layer_ = std::move(layer);
}

Instant NodeLink::Now() const {
  const int64_t clock = lease_->clock;
  return IsStopped(clock) ? Instant(-clock) : MachineTime() - nanoseconds(clock);
}

void NodeLink::EnterAgentSide() {
  layer_.Reset();
  ::mprotect(const_cast<LeaseWords*>(lease_), sizeof(LeaseWords), PROT_READ);  // A session goes on reading the clock.
  if (freezer_.valid()) WriteBytes(freezer_.get(), "0");
  RestrictToAgent();
}

nanoseconds NodeLink::TimeToLive() const {
  if (!orphaned_since_) return nanoseconds::max();
  return std::min(nanoseconds(lease_->expiry), *orphaned_since_ + time_to_live_) - MachineTime();
}

int NodeLink::PollMillis(Instant deadline) const {
  nanoseconds left = deadline - Now();
  const bool stopped = IsStopped(lease_->clock);
  // Nothing announces that the clock runs again, or that the kernel has killed some descendant.
  if (stopped && left > 0ns) left = std::max<nanoseconds>(left, 100ms);
  if (!alone_ && memory_counters_.valid()) left = std::min<nanoseconds>(left, 1s);
  left = std::clamp<nanoseconds>(std::min(left, TimeToLive()), 0ns, 24h);
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
}

void NodeLink::Poll(std::span<pollfd> watched, Instant deadline) {
  const int newest = orphaned_since_ ? -1 : (successor_ ? successor_ : node_)->fd();
  std::vector<pollfd> all = {{.fd = newest, .events = POLLRDHUP}, {.fd = listener_.get(), .events = POLLIN}};
  all.insert(all.end(), watched.begin(), watched.end());
  ::poll(all.data(), all.size(), PollMillis(deadline));
  std::copy(all.begin() + 2, all.end(), watched.begin());

  if (memory_counters_.valid()) {
    const int64_t kills = ReadOutOfMemoryKills(memory_counters_.get());
    if (kills > lease_->survived_kills) lease_->survived_kills = kills;
  }
  if (all[0].revents != 0) orphaned_since_ = MachineTime();
  if (all[1].revents != 0) Accept();
  if (TimeToLive() <= 0ns) ::_exit(EXIT_SUCCESS);
}

void NodeLink::Accept() {
  wire::Channel caller{UniqueFd(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC))};
  const std::optional<wire::Frame> frame = caller.Receive();
  if (const bool pause = IsStopped(lease_->clock) && !freezer_.valid() && !ignores_pauses_; pause && !paused_) {
    paused_ = PauseAll();
  } else if (!pause && paused_) {
    Resume(*std::exchange(paused_, std::nullopt));
  }
  if (!frame || AnswerRelay(*frame, caller)) return;
  if (frame->As<Attach>()) {
    successor_ = std::move(caller);
    orphaned_since_.reset();
  } else if (const pid_t session = visitor_(*frame, caller); session != 0) {
    alone_ = false;
    if (paused_) paused_->merge(PauseAll());
  }
}

void NodeLink::Wait(std::span<pollfd> watched, Instant deadline) {
  Poll(watched, deadline);
  // The caller must not take the stops of our own making for the shell's.
  while (paused_) Poll({}, Instant::max());
}

wire::Channel::Waiter NodeLink::Waiter() {
  return [this](int fd, short events) {
    pollfd socket{.fd = fd, .events = events};
    Wait({&socket, 1});
    return true;
  };
}

void NodeLink::Disconnect() {
  node_.reset();
  if (!successor_ && !orphaned_since_) orphaned_since_ = MachineTime();
}

void NodeLink::Send(uint32_t type, std::string_view body) {
  if (node_ && !node_->SendFrame(type, body, {}, Waiter())) Disconnect();
}

wire::Frame NodeLink::Receive(bool alone, int chores, const std::function<bool()>& tidy) {
  alone_ = alone;
  const wire::Channel::Waiter idle = [&](int fd, short events) {
    std::array<pollfd, 2> watched = {{{.fd = fd, .events = events}, {.fd = chores, .events = POLLIN}}};
    Wait(watched);
    if (watched[1].revents != 0) alone_ = tidy();
    return true;
  };
  while (true) {
    if (successor_) {
      node_ = std::exchange(successor_, std::nullopt);
      if (!node_->Send(Done{}, std::array{layer_.get()}, Waiter())) Disconnect();
    } else if (!node_) {
      idle(-1, 0);
    } else if (std::optional<wire::Frame> frame = node_->Receive(idle)) {
      alone_ = false;
      return *std::move(frame);
    } else {
      Disconnect();
    }
  }
}

}  // namespace baton::guest
