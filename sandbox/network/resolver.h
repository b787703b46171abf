// Looks names up as the host's own programs do, on threads that exist only meanwhile.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/egress/address.h"
#include "sandbox/network/event_loop.h"

namespace baton::network {

// It belongs to the loop's thread, and must outlive that thread.
class Resolver {
 public:
  struct Lookup {
    std::string name;
    bool may_search = false;       // Whether the host's search domains are tried.
    std::shared_ptr<int> running;  // Shared by the lookups of one sandbox, of which only a few run at a time.
    std::function<void(const std::vector<egress::Address>&)> done;  // With none, if it failed.
  };

  explicit Resolver(std::shared_ptr<EventLoop::Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

  // Calls back later, unless the result has been dropped.
  [[nodiscard]] std::shared_ptr<Lookup> Start(Lookup lookup);

 private:
  void StartWaiting();
  void StartThread(const std::shared_ptr<Lookup>& lookup);

  const std::shared_ptr<EventLoop::Mailbox> mailbox_;
  std::list<std::weak_ptr<Lookup>> waiting_;
  int threads_ = 0;
};

}  // namespace baton::network
