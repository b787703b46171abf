// Copies between a sandbox's socket and an outside one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#include "base/unique_fd.h"
#include "sandbox/network/event_loop.h"

namespace baton::network {

// It holds no data: bytes stay in one socket until the other has taken them. Each side may stop sending on its own.
// Destruction resets both connections, unless both have ended.
class Pump {
 public:
  enum class Verdict { kUndecided, kPass, kRefuse };
  // Is shown all that the sandbox has sent, none of which leaves before it passes.
  using Gate = std::function<Verdict(std::string_view opening)>;

  // `gate` may be empty. `done` must destroy the pump, and may be called by Start.
  Pump(EventLoop& loop, UniqueFd inside, UniqueFd outside, Gate gate, std::function<void()> done);
  void Start();

 private:
  struct Flow {
    EventLoop::Watch& from;
    EventLoop::Watch& to;
    bool blocked = false;  // `to` has no room.
    bool ended = false;
  };

  // False if the connection is to be reset.
  bool Move(Flow& flow);
  bool AskGate(std::string_view opening);
  bool AwaitNext();
  void Step(Flow& read, Flow& written, uint32_t events);

  EventLoop::Watch inside_;
  EventLoop::Watch outside_;
  Flow up_{inside_, outside_};
  Flow down_{outside_, inside_};
  Gate gate_;
  size_t shown_to_gate_ = 0;
  std::function<void()> done_;
};

}  // namespace baton::network
