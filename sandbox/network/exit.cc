#include "sandbox/network/exit.h"

#include <sys/epoll.h>

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "sandbox/guest/relay_protocol.h"
#include "sandbox/network/sockets.h"

namespace baton::network {
namespace {

constexpr size_t kMaxConnections = 256;
constexpr size_t kAssuredConnections = 8;
constexpr int kPacketsInOneTurn = 16;
// A closed connection keeps one of the host's 28,000 ports for a minute, and other sandboxes need them for the same
// server.
constexpr absl::Duration kConnectionInterval = absl::Milliseconds(5);
constexpr int kConnectionBurst = 4096;

}  // namespace

void Exit::SetPolicy(egress::Policy policy, const std::function<void(absl::Status)>& done) {
  state_.policy = std::move(policy);
  std::erase_if(connections_, [](const auto& entry) { return !entry.second.IsAllowed(); });
  const std::vector<Endpoint> before = std::exchange(forwards_, state_.policy.LoopbackEndpoints());
  if (guest_has_forwards_ && forwards_ == before) return done(absl::OkStatus());

  guest_has_forwards_ = false;
  guest::OpenRelay request;
  for (const Endpoint& forward : forwards_) request.forwards.push_back(SocketAddress(forward).bytes());
  absl::StatusOr<UniqueFd> connection = state_.dial();
  if (!connection.ok()) return done(connection.status());
  const auto call = openings_.emplace(openings_.end());
  const auto on_reply = [this, call, done](std::optional<wire::Frame> reply) {
    openings_.erase(call);
    done(OnOpened(std::move(reply)));
  };
  if (!call->Start(*state_.services.loop, *std::move(connection), std::move(request), on_reply)) on_reply(std::nullopt);
}

absl::Status Exit::OnOpened(std::optional<wire::Frame> reply) {
  // A guest that has ended needs no network, and the sandbox's next call will find out whose doing that was.
  if (!reply) {
    const absl::StatusOr<UniqueFd> guest = state_.dial();
    if (guest.ok() && !guest->valid()) return absl::OkStatus();
  }
  const std::optional<guest::RelayOpened> opened = reply ? reply->As<guest::RelayOpened>() : std::nullopt;
  if (!opened) return absl::InternalError("the guest did not answer the network relay");
  if (!names_) {
    names_ = NameTable::Map(wire::TakeFirst(reply->fds).get());
    std::vector<UniqueFd>& fds = reply->fds;
    if (!names_ || !Listen(wire::TakeFirst(fds), SOCK_DGRAM, &Exit::ServeQuery) ||
        !Listen(wire::TakeFirst(fds), SOCK_RAW, &Exit::ServeSyn) ||
        (!fds.empty() && !Listen(wire::TakeFirst(fds), SOCK_RAW, &Exit::ServeSyn))) {
      sockets_.clear();
      names_.reset();
      return absl::ResourceExhaustedError("the network relay cannot take a sandbox's sockets; raise `ulimit -n`");
    }
    if (opened->was_open) state_.refusals.NoteEarlierLoss();
  }
  guest_has_forwards_ = openings_.empty();
  return absl::OkStatus();
}

bool Exit::Listen(UniqueFd socket, int type, bool (Exit::*serve_one)(int)) {
  const int fd = socket.get();
  const int family = GetOption(fd, SO_DOMAIN);
  if ((family != AF_INET && family != AF_INET6) || GetOption(fd, SO_TYPE) != type) return false;
  const auto serve = [this, fd, serve_one](uint32_t) {
    for (int packet = 0; packet < kPacketsInOneTurn && (this->*serve_one)(fd);) ++packet;
  };
  return sockets_.emplace_back(*state_.services.loop, std::move(socket), serve).Await(EPOLLIN);
}

bool Exit::ServeQuery(int socket) {
  char packet[512];
  SocketAddress client;
  socklen_t client_size = client.size();
  const ssize_t size = ::recvfrom(socket, packet, sizeof packet, MSG_DONTWAIT, client.get(), &client_size);
  if (size < 0) return false;
  if (const std::optional<DnsQuery> query = DnsQuery::Parse({packet, static_cast<size_t>(size)})) {
    const std::string reply = Answer(*query);
    ::sendto(socket, reply.data(), reply.size(), MSG_DONTWAIT, client.get(), client.size());
  }
  return true;
}

// From the rules alone. Nothing is looked up outside before a program connects.
std::string Exit::Answer(const DnsQuery& query) {
  const std::optional<std::string> name = egress::CanonicalName(query.name);
  // Programs ask for these in passing, when the image's /etc/hosts lacks them.
  if (name && (name == "sandbox" || name == "localhost" || name->ends_with(".localhost"))) {
    return query.wants_ipv4 ? query.Answer(INADDR_LOOPBACK) : query.NoSuchRecord();
  }
  if (name && (name->ends_with(".in-addr.arpa") || name->ends_with(".ip6.arpa"))) return query.NoSuchName();
  if (name && state_.policy.MatchName(*name)) {
    return query.wants_ipv4 ? query.Answer(names_->StandInFor(*name)) : query.NoSuchRecord();
  }
  state_.refusals.NoteRefused(name.value_or(QuoteBadName(query.name)));
  return query.NoSuchName();
}

// Half of the node's room is kept for sandboxes that have few connections.
bool Exit::HasRoom() const {
  const Services& services = state_.services;
  const int room = connections_.size() < kAssuredConnections ? services.max_connections : services.max_connections / 2;
  return connections_.size() < kMaxConnections && services.connections < room &&
         paid_until_ < MonotonicNow() + kConnectionBurst * kConnectionInterval;
}

bool Exit::ServeSyn(int raw_socket) {
  const std::optional<Syn> syn = Syn::Receive(raw_socket);
  if (!syn) return false;
  const Address& server = syn->server.address;
  const bool stays_inside = server == Address::V4(guest::kOwnIpv4) || server.bytes == guest::kOwnIpv6 ||
                            (server.is_loopback() && !std::ranges::binary_search(forwards_, syn->server));
  // The client repeats a packet that finds no room, and so waits as it would for a busy server.
  if (stays_inside || connections_.contains(*syn) || !HasRoom()) return true;
  std::optional<std::string> name = "";
  if (server.is_v4() && guest::IsStandInNetwork(server.v4())) name = names_->NameOf(server.v4());
  if (!name) {
    state_.refusals.NoteRefused(syn->server.ToString());
    syn->Refuse(raw_socket);
    return true;
  }
  const auto done = [this, key = *syn] { connections_.erase(key); };
  connections_.try_emplace(*syn, state_, raw_socket, *syn, *std::move(name), done).first->second.Start();
  if (connections_.contains(*syn)) paid_until_ = std::max(paid_until_, MonotonicNow()) + kConnectionInterval;
  return true;
}

void Exit::Amend(proto::Evidence& evidence) {
  state_.refusals.Amend(evidence, [this](const Endpoint& endpoint) {
    return !endpoint.address.is_loopback() && state_.policy.Allows("", endpoint, IsOwnAddress(endpoint.address));
  });
}

}  // namespace baton::network
