// One connection of a sandbox's, from its first packet to its end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/egress/policy.h"
#include "sandbox/network/event_loop.h"
#include "sandbox/network/guest_call.h"
#include "sandbox/network/outbound.h"
#include "sandbox/network/pump.h"
#include "sandbox/network/refusals.h"
#include "sandbox/network/relay.h"
#include "sandbox/network/resolver.h"
#include "sandbox/network/syn.h"
#include "sandbox/network/upstream_proxy.h"

namespace baton::network {

// What all links share.
struct Services {
  ProxySettings proxies;
  std::optional<Resolver> resolver;
  int connections = 0;
  int max_connections = 0;
  std::unique_ptr<EventLoop> loop;  // Last, so that its thread ends first.
};

// What the connections of one link share.
struct LinkState {
  Services& services;
  GuestDialler dial;
  egress::Policy policy;
  Refusals refusals;
  std::shared_ptr<int> running_lookups = std::make_shared<int>();
};

// The outside is reached first, so the program's connect succeeds only if the real one has. Destruction refuses or
// resets the connection. It belongs to the loop's thread.
class Connection {
 public:
  // `name` is the one that the server's address stands in for, or empty. `done` must destroy this, and Start may call
  // it.
  Connection(LinkState& link, int raw_socket, const Syn& syn, std::string name, std::function<void()> done);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  void Start();
  // By the link's present policy.
  bool IsAllowed() const;

 private:
  bool IsAllowed(const egress::Address& address) const;
  bool IsServerNameAllowed() const;
  void LookUp(const std::string& name, bool may_search, std::function<void(const std::vector<egress::Address>&)> done);
  void OnResolved(const std::vector<egress::Address>& addresses);
  void ConnectThrough(const UpstreamProxy& proxy);
  void Connect(const std::vector<egress::Address>& addresses, uint16_t port, std::string proxy_request);
  void MeetClient();
  void OnGuestReply(std::optional<wire::Frame> reply);
  Pump::Verdict JudgeOpening(std::string_view opening);
  std::string Destination() const;
  void Refuse();
  void Finish();

  LinkState& link_;
  const int raw_socket_;
  const Syn syn_;
  const std::string name_;
  std::function<void()> done_;
  std::vector<egress::Address> addresses_;  // Those that it may yet reach, or has.
  std::optional<std::string> server_name_;

  std::shared_ptr<Resolver::Lookup> lookup_;
  std::optional<Outbound> outbound_;
  UniqueFd outside_;
  GuestCall meeting_;
  std::optional<Pump> pump_;
};

// Bytes of a sandbox's that are no host name, as evidence shows them.
std::string QuoteBadName(std::string_view bytes);

}  // namespace baton::network
