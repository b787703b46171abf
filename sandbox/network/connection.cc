#include "sandbox/network/connection.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "sandbox/guest/relay_protocol.h"
#include "sandbox/network/server_name.h"
#include "sandbox/network/sockets.h"

namespace baton::network {
namespace {

constexpr uint16_t kHttpsPort = 443;

}  // namespace

std::string QuoteBadName(std::string_view bytes) {
  constexpr size_t kLongestQuote = 255;
  return absl::StrCat("\"", absl::CHexEscape(bytes.substr(0, kLongestQuote)), "\"");
}

Connection::Connection(LinkState& link, int raw_socket, const Syn& syn, std::string name, std::function<void()> done)
    : link_(link), raw_socket_(raw_socket), syn_(syn), name_(std::move(name)), done_(std::move(done)) {
  ++link_.services.connections;
  if (name_.empty()) addresses_ = {syn.server.address};
}

Connection::~Connection() {
  --link_.services.connections;
  if (!pump_) syn_.Refuse(raw_socket_);
}

bool Connection::IsAllowed(const Address& address) const {
  const Endpoint server{address, syn_.server.port};
  // The kernel is asked only if its answer matters.
  return link_.policy.Allows(name_, server, /*is_own=*/true) ||
         (link_.policy.Allows(name_, server, /*is_own=*/false) && !IsOwnAddress(address));
}

bool Connection::IsServerNameAllowed() const {
  if (!server_name_ || *server_name_ == name_) return true;
  const Address address = addresses_.empty() ? Address() : addresses_.front();
  return link_.policy.AllowsServerName(*server_name_, {address, syn_.server.port}, IsOwnAddress(address));
}

bool Connection::IsAllowed() const {
  return (name_.empty() || link_.policy.MatchName(name_, syn_.server.port)) && IsServerNameAllowed() &&
         std::ranges::all_of(addresses_, [this](const Address& address) { return IsAllowed(address); });
}

void Connection::Start() {
  if (!IsAllowed()) return Refuse();
  if (name_.empty()) {
    link_.refusals.NoteAllowed(syn_.server);
    return OnResolved({syn_.server.address});
  }
  // A search would put a name of the agent's choice under a domain that no rule allows.
  const bool may_search = link_.policy.MatchName(name_, syn_.server.port) == egress::Rule::Kind::kHost;
  LookUp(name_, may_search, [this](const std::vector<Address>& addresses) {
    std::ranges::copy_if(addresses, std::back_inserter(addresses_),
                         [this](const Address& one) { return IsAllowed(one); });
    addresses_.empty() && !addresses.empty() ? Refuse() : OnResolved(addresses_);
  });
}

void Connection::LookUp(const std::string& name, bool may_search,
                        std::function<void(const std::vector<Address>&)> done) {
  lookup_ = link_.services.resolver->Start({name, may_search, link_.running_lookups, std::move(done)});
}

void Connection::OnResolved(const std::vector<Address>& addresses) {
  const std::optional<Address> first = addresses.empty() ? std::nullopt : std::optional(addresses.front());
  const UpstreamProxy* const proxy = link_.services.proxies.For(name_, first, syn_.server.port);
  proxy != nullptr ? ConnectThrough(*proxy) : Connect(addresses, syn_.server.port, "");
}

// A proxy may resolve a name to anything, so it is given only those that a rule spells out.
void Connection::ConnectThrough(const UpstreamProxy& proxy) {
  const bool by_name =
      !name_.empty() && link_.policy.MatchName(name_, syn_.server.port) > egress::Rule::Kind::kEverything;
  if (!by_name && addresses_.empty()) return Finish();
  const std::string target = by_name ? Destination() : Endpoint{addresses_.front(), syn_.server.port}.ToString();
  LookUp(proxy.host, /*may_search=*/true, [this, &proxy, target](const std::vector<Address>& addresses) {
    Connect(addresses, proxy.port, proxy.ConnectRequest(target));
  });
}

void Connection::Connect(const std::vector<Address>& addresses, uint16_t port, std::string proxy_request) {
  const bool is_direct = proxy_request.empty();
  outbound_.emplace(*link_.services.loop, addresses, port, std::move(proxy_request),
                    [this, is_direct](UniqueFd socket, const Address& address) {
                      if (!socket.valid()) return Finish();
                      if (is_direct) addresses_ = {address};
                      outside_ = std::move(socket);
                      outbound_.reset();
                      MeetClient();
                    });
  outbound_->Start();
}

void Connection::MeetClient() {
  const guest::MeetClient request{SocketAddress(syn_.server).bytes(), SocketAddress(syn_.client).bytes()};
  if (!meeting_.Start(*link_.services.loop, link_.dial().value_or(UniqueFd()), request,
                      [this](std::optional<wire::Frame> reply) { OnGuestReply(std::move(reply)); })) {
    Finish();
  }
}

void Connection::OnGuestReply(std::optional<wire::Frame> reply) {
  UniqueFd inside = reply ? wire::TakeFirst(reply->fds) : UniqueFd();
  if (GetOption(inside.get(), SO_PROTOCOL) != IPPROTO_TCP || GetOption(inside.get(), SO_TYPE) != SOCK_STREAM)
    return Finish();
  Pump::Gate gate;
  if (syn_.server.port == kHttpsPort) gate = [this](std::string_view opening) { return JudgeOpening(opening); };
  pump_.emplace(*link_.services.loop, std::move(inside), std::move(outside_), std::move(gate), [this] { Finish(); });
  pump_->Start();
}

// One address of a content network serves many hosts, and the client chooses among them.
Pump::Verdict Connection::JudgeOpening(std::string_view opening) {
  const ServerName found = ServerName::Find(opening);
  if (found.state == ServerName::State::kIncomplete) return Pump::Verdict::kUndecided;
  if (found.state == ServerName::State::kAbsent) return Pump::Verdict::kPass;
  if (found.state == ServerName::State::kFound) {
    server_name_ = egress::CanonicalName(found.name).value_or(QuoteBadName(found.name));
    if (IsServerNameAllowed()) return Pump::Verdict::kPass;
  }
  link_.refusals.NoteRefused(Destination());
  return Pump::Verdict::kRefuse;
}

std::string Connection::Destination() const {
  const std::string name = server_name_.value_or(name_);
  return name.empty() ? syn_.server.ToString() : absl::StrCat(name, ":", syn_.server.port);
}

void Connection::Refuse() {
  link_.refusals.NoteRefused(Destination());
  Finish();
}

void Connection::Finish() { std::exchange(done_, nullptr)(); }

}  // namespace baton::network
