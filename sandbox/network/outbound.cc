#include "sandbox/network/outbound.h"

#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "sandbox/network/sockets.h"

namespace baton::network {
namespace {

constexpr absl::Duration kPatienceWithMoreToTry = absl::Seconds(4);  // For three SYNs.
constexpr absl::Duration kPatienceWithLast = absl::Seconds(60);

}  // namespace

Outbound::Outbound(EventLoop& loop, const std::vector<Address>& addresses, uint16_t port, std::string proxy_request,
                   Done done)
    : loop_(loop),
      untried_(addresses),
      trying_{.port = port},
      proxy_request_(std::move(proxy_request)),
      done_(std::move(done)) {}

void Outbound::Start() {
  while (!untried_.empty()) {
    // The families take turns, so that one that is broken costs one wait.
    const auto is_other_family = [this](const Address& address) { return address.is_v4() != trying_.address.is_v4(); };
    auto next = socket_ ? std::ranges::find_if(untried_, is_other_family) : untried_.end();
    if (next == untried_.end()) next = untried_.begin();
    trying_.address = *next;
    untried_.erase(next);

    SocketAddress address(trying_);
    socket_.emplace(loop_, UniqueFd(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
                    [this](uint32_t) { proxy_reply_ ? OnProxyReply() : OnConnected(); });
    if (::connect(socket_->fd(), address.get(), address.size()) != 0 && errno != EINPROGRESS) continue;
    if (!socket_->Await(EPOLLOUT)) break;
    patience_.emplace(loop_, untried_.empty() ? kPatienceWithLast : kPatienceWithMoreToTry, [this] { Start(); });
    return;
  }
  Finish(false);
}

void Outbound::OnConnected() {
  if (GetOption(socket_->fd(), SO_ERROR) != 0) return Start();
  if (proxy_request_.empty()) return Finish(true);
  proxy_reply_.emplace();
  patience_.emplace(loop_, kPatienceWithLast, [this] { Finish(false); });
  const ssize_t sent = ::send(socket_->fd(), proxy_request_.data(), proxy_request_.size(), MSG_NOSIGNAL);
  if (sent != std::ssize(proxy_request_) || !socket_->Await(EPOLLIN)) Finish(false);
}

// A byte at a time, since what follows the headers is the server's.
void Outbound::OnProxyReply() {
  constexpr size_t kLongestReply = 16 << 10;
  std::string& reply = *proxy_reply_;
  while (!reply.ends_with("\r\n\r\n") && !reply.ends_with("\n\n")) {
    char byte = 0;
    const ssize_t count = ::recv(socket_->fd(), &byte, 1, 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0 || reply.size() == kLongestReply) return Finish(false);
    reply += byte;
  }
  Finish(reply.starts_with("HTTP/1.0 2") || reply.starts_with("HTTP/1.1 2"));
}

void Outbound::Finish(bool connected) {
  const Address address = trying_.address;
  std::exchange(done_, nullptr)(connected ? socket_->Release() : UniqueFd(), address);
}

}  // namespace baton::network
