// The guest's tie to whichever node is alive: its connection, its lease and its clock.
#pragma once

#include <poll.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/guest/lease.h"
#include "sandbox/guest/process_table.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::guest {

// A reading of the sandbox's clock, which stands still during a pause.
using Instant = std::chrono::nanoseconds;

// Every wait of the guest goes through here. So at any of them a new node can connect, a pause can begin, and the
// process exits if it has no node and its lease has run out.
class NodeLink {
 public:
  // `fds` came with `setup`. `layer` is the writable layer, kept for later nodes.
  NodeLink(wire::Channel node, const Configure& setup, std::vector<UniqueFd> fds, UniqueFd layer);

  // Answers the first frame of a connection that is neither a node's nor the relay's, without calling Wait. Returns the
  // process that it has started for it, or 0.
  using Visitor = std::function<pid_t(const wire::Frame& first, wire::Channel& caller)>;
  void set_visitor(Visitor visitor) { visitor_ = std::move(visitor); }

  // The next request, of this node or a later one. Meanwhile it calls `tidy` whenever `chores` is readable. `alone`,
  // and then what `tidy` returns, says that nothing else runs in the sandbox.
  wire::Frame Receive(bool alone, int chores, const std::function<bool()>& tidy);

  // To the node that sent the last request. Lost if that one has died.
  void Send(uint32_t type, std::string_view body);
  template <typename Message>
  void Send(Message message) {
    Send(Message::kType, wire::Encode(std::move(message)));
  }

  // As poll, but it may return early with nothing ready.
  void Wait(std::span<pollfd> watched, Instant deadline = Instant::max());

  Instant Now() const;

  // For a forked child, before it touches a path that the agent controls: joins the freezer and gives up the layer.
  void EnterAgentSide();

 private:
  void Poll(std::span<pollfd> watched, Instant deadline);
  int PollMillis(Instant deadline) const;
  std::chrono::nanoseconds TimeToLive() const;
  void Accept();
  void Disconnect();
  wire::Channel::Waiter Waiter();

  Visitor visitor_;
  std::optional<wire::Channel> node_;
  std::optional<wire::Channel> successor_;  // It has asked to attach, and waits for the request in hand to end.
  std::optional<std::chrono::nanoseconds> orphaned_since_;
  std::chrono::milliseconds time_to_live_;
  volatile LeaseWords* lease_ = nullptr;
  UniqueFd listener_;
  UniqueFd freezer_;
  UniqueFd memory_counters_;
  UniqueFd layer_;
  std::optional<Pids> paused_;
  const bool ignores_pauses_;
  bool alone_ = false;
};

}  // namespace baton::guest
