#include "base/http/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <span>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/http/conversation.h"
#include "base/status.h"

namespace baton::http {
namespace {

void SetOption(const UniqueFd& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof(value));
}

absl::StatusOr<UniqueFd> Bind(const std::string& host, int port) {
  const std::string operation = absl::StrCat("cannot listen on ", host, ", port ", port);
  if (port < 0 || port > 65535) return BadInput(operation, ": a port is from 0 to 65535");
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found); error != 0) {
    return BadInput(operation, ": ", ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, ::freeaddrinfo);
  absl::Status status;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    UniqueFd socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (socket.valid()) {
      SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
      // Connections inherit these. The probes find, in two minutes, a client that vanished without closing.
      SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
      SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
      SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
      SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
      SetOption(socket, IPPROTO_TCP, TCP_KEEPCNT, 6);
      if (::bind(socket.get(), address->ai_addr, address->ai_addrlen) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
        return socket;
      }
    }
    status = ErrnoError(operation);
    if (errno == EADDRINUSE) break;  // On its other address, the name would lead to two servers.
  }
  return status;
}

size_t MostConnections() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(8192, files.rlim_cur / 2);
}

class ThreadedListener final : public Listener {
 public:
  ThreadedListener(UniqueFd socket, Converse converse) : socket_(std::move(socket)), converse_(std::move(converse)) {}

  ~ThreadedListener() override {
    stopping_.request_stop();
    ::eventfd_write(news_.get(), 1);
    if (thread_.joinable()) thread_.join();
    socket_.Reset();
    for (auto& [id, client] : clients_) {
      ::shutdown(client.connection.socket.get(), SHUT_RDWR);
      client.connection.abandoned.request_stop();
    }
    clients_.clear();
  }

  absl::Status Run() {
    if (!Watch(socket_, EPOLLIN, kArrival) || !Watch(news_, EPOLLIN, kNews)) return ErrnoError("cannot serve HTTP");
    thread_ = std::thread([this] { Loop(); });
    return absl::OkStatus();
  }

  int port() const override {
    sockaddr_in6 address{};  // The port is in the same place for both families.
    socklen_t size = sizeof(address);
    ::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin6_port);
  }

 private:
  struct Client {
    Connection connection;
    bool is_evicted = false;
    std::jthread thread;  // Last, so that it is joined first.
  };

  // What an event is about, if not about the client of that id.
  static constexpr uint64_t kArrival = 0;
  static constexpr uint64_t kNews = 1;

  bool Watch(const UniqueFd& file, uint32_t events, uint64_t id) {
    epoll_event event{.events = events, .data = {.u64 = id}};
    return ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, file.get(), &event) == 0;
  }

  void Loop() {
    std::array<epoll_event, 64> events;
    while (!stopping_.stop_requested()) {
      const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), -1);
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        const uint64_t id = event.data.u64;
        if (id == kArrival) {
          Accept();
        } else if (id == kNews) {
          Reap();
        } else if (const auto client = clients_.find(id); client != clients_.end()) {
          client->second.connection.abandoned.request_stop();
        }
      }
    }
  }

  void Accept() {
    UniqueFd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket.valid()) {
      if (errno == EAGAIN || errno == ECONNABORTED) return;
      Evict();
      absl::SleepFor(absl::Milliseconds(10));  // Out of descriptors or memory, and the event would repeat at once.
      return;
    }
    if (clients_.size() >= most_connections_ && !Evict()) return Refuse(socket);
    const uint64_t id = next_id_++;
    Client& client = clients_[id];
    client.connection.socket = std::move(socket);
    client.connection.stopping = stopping_.get_token();
    if (Watch(client.connection.socket, EPOLLRDHUP | EPOLLONESHOT, id) && Launch(id, client)) return;
    Refuse(client.connection.socket);
    clients_.erase(id);
  }

  bool Launch(uint64_t id, Client& client) try {
    client.thread = std::jthread([this, id, &client] {
      try {
        converse_(client.connection);
      } catch (const std::exception& error) {
        std::cerr << "baton: dropped an HTTP connection: " << error.what() << '\n';
      }
      const absl::MutexLock lock(mutex_);
      finished_.push_back(id);
      ::eventfd_write(news_.get(), 1);
    });
    return true;
  } catch (const std::system_error&) {
    return false;
  }

  static void Refuse(const UniqueFd& socket) {
    constexpr std::string_view kReply =
        "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n"
        R"({"code":503,"message":"the service has too many connections"})";
    ::send(socket.get(), kReply.data(), kReply.size(), MSG_NOSIGNAL);
  }

  bool Evict() {
    for (auto& [id, client] : clients_) {
      if (client.is_evicted || client.connection.is_answering) continue;
      client.is_evicted = true;
      ::shutdown(client.connection.socket.get(), SHUT_RDWR);
      return true;
    }
    return false;
  }

  void Reap() {
    eventfd_t ignored = 0;
    ::eventfd_read(news_.get(), &ignored);
    absl::ReleasableMutexLock lock(mutex_);
    const std::vector<uint64_t> finished = std::exchange(finished_, {});
    lock.Release();
    for (const uint64_t id : finished) clients_.erase(id);
  }

  UniqueFd socket_;
  const Converse converse_;
  const UniqueFd epoll_{::epoll_create1(EPOLL_CLOEXEC)};
  const UniqueFd news_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  const size_t most_connections_ = MostConnections();
  std::stop_source stopping_;
  absl::Mutex mutex_;
  std::vector<uint64_t> finished_ ABSL_GUARDED_BY(mutex_);
  // These belong to `thread_` while it runs.
  uint64_t next_id_ = kNews + 1;
  std::map<uint64_t, Client> clients_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const std::string& host, int port, Handler handler,
                                                          const std::optional<TlsIdentity>& tls) {
  ASSIGN_OR_RETURN(WireMaker new_wire, NewWireMaker(tls));
  ASSIGN_OR_RETURN(UniqueFd socket, Bind(host, port));
  auto listener =
      std::make_unique<ThreadedListener>(std::move(socket), NewConverse(std::move(handler), std::move(new_wire)));
  RETURN_IF_ERROR(listener->Run());
  return listener;
}

}  // namespace baton::http
