#include "sandbox/network/pump.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <cerrno>
#include <utility>
#include <vector>

#include "sandbox/network/sockets.h"

namespace baton::network {
namespace {

constexpr int kPumpBytes = 128 << 10;  // For each turn, after which other connections have theirs.

}  // namespace

Pump::Pump(EventLoop& loop, UniqueFd inside, UniqueFd outside, Gate gate, std::function<void()> done)
    : inside_(loop, std::move(inside), [this](uint32_t events) { Step(up_, down_, events); }),
      outside_(loop, std::move(outside), [this](uint32_t events) { Step(down_, up_, events); }),
      gate_(std::move(gate)),
      done_(std::move(done)) {
  for (const int socket : {inside_.fd(), outside_.fd()}) {
    SetResetOnClose(socket, true);  // Also when this process is killed.
    SetOption(socket, SOL_TCP, TCP_NODELAY, 1);
    SetOption(socket, SOL_TCP, TCP_NOTSENT_LOWAT, 2 * kPumpBytes);
  }
  SetOption(outside_.fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
}

void Pump::Start() {
  if (!AwaitNext()) std::exchange(done_, nullptr)();
}

bool Pump::AskGate(std::string_view opening) {
  const Verdict verdict = gate_(opening);
  if (verdict == Verdict::kRefuse) return false;
  // What has been peeked at would keep the socket ready. If it is ready with nothing new, the client has hung up.
  SetOption(inside_.fd(), SOL_SOCKET, SO_RCVLOWAT,
            verdict == Verdict::kPass ? 1 : static_cast<int>(opening.size()) + 1);
  if (verdict == Verdict::kPass) gate_ = nullptr;
  return std::exchange(shown_to_gate_, opening.size()) < opening.size();
}

bool Pump::Move(Flow& flow) {
  if (flow.ended) return true;
  flow.blocked = false;
  thread_local std::vector<char> buffer(kPumpBytes);
  const ssize_t size = ::recv(flow.from.fd(), buffer.data(), buffer.size(), MSG_PEEK | MSG_DONTWAIT);
  if (size < 0) return errno == EAGAIN;
  if (size == 0) {
    ::shutdown(flow.to.fd(), SHUT_WR);
    flow.ended = true;
    return true;
  }
  if (&flow == &up_ && gate_) {
    if (!AskGate({buffer.data(), static_cast<size_t>(size)})) return false;
    if (gate_) return true;
  }
  const ssize_t sent = ::send(flow.to.fd(), buffer.data(), size, MSG_DONTWAIT | MSG_NOSIGNAL);
  // A peer that takes no more may have answered first, and the other flow still delivers that.
  flow.ended = sent < 0 && errno != EAGAIN;
  flow.blocked = sent < size;
  return sent <= 0 || ::recv(flow.from.fd(), buffer.data(), sent, MSG_TRUNC | MSG_DONTWAIT) == sent;
}

bool Pump::AwaitNext() {
  const auto events = [](const Flow& read, const Flow& written) {
    return (!read.ended && !read.blocked ? uint32_t{EPOLLIN} : 0) |
           (!written.ended && written.blocked ? uint32_t{EPOLLOUT} : 0);
  };
  return inside_.Await(events(up_, down_)) && outside_.Await(events(down_, up_));
}

void Pump::Step(Flow& read, Flow& written, uint32_t events) {
  const auto has = [&](uint32_t event) { return (events & (event | EPOLLERR | EPOLLHUP)) != 0; };
  const bool is_sound =
      (read.blocked || !has(EPOLLIN) || Move(read)) && (!written.blocked || !has(EPOLLOUT) || Move(written));
  const bool has_ended = up_.ended && down_.ended;
  if (is_sound && !has_ended && AwaitNext()) return;
  for (const int socket : {inside_.fd(), outside_.fd()}) SetResetOnClose(socket, !is_sound || !has_ended);
  std::exchange(done_, nullptr)();
}

}  // namespace baton::network
