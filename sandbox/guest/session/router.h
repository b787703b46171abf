// The guest's own part in sessions: starting them, and knowing which one has which process.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "sandbox/guest/children.h"
#include "sandbox/guest/node_link.h"
#include "sandbox/guest/session/protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::guest::session {

// The table is here and not in the node, so that a later node finds the same processes. It never waits for a session.
class Router {
 public:
  // All three must outlive the router. `before_session` is called before each fork.
  Router(NodeLink& node, Children& children, const std::vector<std::string>& environment,
         std::function<void()> before_session)
      : node_(node), children_(children), environment_(environment), before_session_(std::move(before_session)) {}

  // As NodeLink::Visitor.
  pid_t Answer(const wire::Frame& first, wire::Channel& caller);

  // Forgets the processes that have ended.
  void Refresh();

 private:
  struct Entry {
    wire::Channel session;  // It takes callers, tells the pid, and is closed when the process has ended.
    std::string tag;
    std::string request;  // The StartProcess, encoded.
    pid_t pid = 0;        // 0 until the session has told it.
  };

  pid_t Fork(wire::Channel& caller, int also_kept, const std::function<void()>& serve);
  pid_t Start(const StartProcess& request, const std::string& encoded, wire::Channel& caller);
  void Reach(const ReachProcess& request, wire::Channel& caller);
  void List(wire::Channel& caller);

  NodeLink& node_;
  Children& children_;
  const std::vector<std::string>& environment_;
  std::function<void()> before_session_;
  std::vector<Entry> entries_;  // Oldest first.
};

}  // namespace baton::guest::session
