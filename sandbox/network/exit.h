// One sandbox's way out, as the event loop serves it: its name server and its connections.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/egress/policy.h"
#include "sandbox/network/connection.h"
#include "sandbox/network/dns.h"
#include "sandbox/network/guest_call.h"
#include "sandbox/network/name_table.h"

namespace baton::network {

// It belongs to the loop's thread.
class Exit {
 public:
  Exit(Services& services, GuestDialler dial) : state_{services, std::move(dial)} {}

  // The policy holds at once. `done` is called when the guest has done its part, perhaps at once and perhaps never.
  void SetPolicy(egress::Policy policy, const std::function<void(absl::Status)>& done);

  void Amend(proto::Evidence& evidence);

 private:
  absl::Status OnOpened(std::optional<wire::Frame> reply);
  bool Listen(UniqueFd socket, int type, bool (Exit::*serve_one)(int));
  // Each returns false if nothing was waiting.
  bool ServeQuery(int socket);
  bool ServeSyn(int raw_socket);
  std::string Answer(const DnsQuery& query);
  bool HasRoom() const;

  LinkState state_;
  std::vector<egress::Endpoint> forwards_;
  bool guest_has_forwards_ = false;
  absl::Time paid_until_ =
      absl::InfinitePast();  // When its connections so far would have been made at the steady rate.
  std::list<GuestCall> openings_;
  std::optional<NameTable> names_;
  std::list<EventLoop::Watch> sockets_;
  std::map<Syn, Connection> connections_;  // Last, since they use the rest until they end.
};

}  // namespace baton::network
