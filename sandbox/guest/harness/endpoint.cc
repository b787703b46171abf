#include "sandbox/guest/harness/endpoint.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "sandbox/guest/protocol.h"

namespace baton::guest {
namespace {

constexpr size_t kMaxConnections = 128;  // Further ones wait to be accepted.
constexpr size_t kMaxBytesHeld = 4 * kMaxHttpBodyBytes;

using ReadBuffer = std::array<char, 64 << 10>;

}  // namespace

bool Endpoint::Listen() {
  listener_.Reset(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* name = reinterpret_cast<sockaddr*>(&address);
  if (!listener_.valid() || ::bind(listener_.get(), name, size) != 0 || ::listen(listener_.get(), SOMAXCONN) != 0 ||
      ::getsockname(listener_.get(), name, &size) != 0) {
    return false;
  }
  port_ = ntohs(address.sin_port);
  return true;
}

void Endpoint::AddWatches(std::vector<pollfd>& watched) const {
  if (connections_.size() < kMaxConnections) watched.push_back({.fd = listener_.get(), .events = POLLIN});
  for (const Connection& connection : connections_) {
    if (connection.state == Connection::State::kHeld) continue;
    const bool writes = connection.state == Connection::State::kWriting;
    watched.push_back({.fd = connection.socket.get(), .events = static_cast<short>(writes ? POLLOUT : POLLIN)});
  }
}

void Endpoint::Accept() {
  constexpr int kAboveFixedDescriptors = 256;  // Children are given fixed numbers, which ours must leave free.
  while (connections_.size() < kMaxConnections) {
    const UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.valid()) return;
    connections_.emplace_back().socket.Reset(::fcntl(socket.get(), F_DUPFD_CLOEXEC, kAboveFixedDescriptors));
  }
}

std::optional<HttpRequest> Endpoint::Serve() {
  Accept();
  std::optional<HttpRequest> request;
  for (Connection& connection : connections_) {
    if (connection.state == Connection::State::kWriting) {
      Write(connection);
    } else if (connection.state == Connection::State::kClosing) {
      AwaitHangUp(connection);
    } else if (connection.state == Connection::State::kReading && !request) {
      Read(connection);
      if (connection.state == Connection::State::kHeld) request = connection.reader.Take();
    }
  }
  std::erase_if(connections_, [](const Connection& connection) { return !connection.socket.valid(); });
  return request;
}

void Endpoint::Read(Connection& connection) {
  ReadBuffer buffer;
  const ssize_t count = ::recv(connection.socket.get(), buffer.data(), buffer.size(), 0);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0) return Drop(connection, /*is_orderly=*/false);
  switch (connection.reader.Add({buffer.data(), static_cast<size_t>(count)})) {
    case RequestReader::State::kComplete:
      connection.state = Connection::State::kHeld;
      return;
    case RequestReader::State::kMalformed:
      return Refuse(connection, 400, "this is not an HTTP/1.1 request");
    case RequestReader::State::kTooLarge:
      return Refuse(connection, 413, "a request may have at most " + std::to_string(kMaxHttpBodyBytes >> 20) + " MiB");
    case RequestReader::State::kIncomplete:
      break;
  }
  size_t bytes_held = 0;
  for (const Connection& other : connections_) bytes_held += other.reader.bytes_held();
  if (bytes_held > kMaxBytesHeld) return Refuse(connection, 429, "too many large requests are arriving at once");
  constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
  if (connection.reader.TakeExpectation()) {
    ::send(connection.socket.get(), kContinue.data(), kContinue.size(), MSG_NOSIGNAL);
  }
}

void Endpoint::Write(Connection& connection) {
  const std::string_view rest = std::string_view(connection.response).substr(connection.bytes_sent);
  const ssize_t count = ::send(connection.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  if (count < 0 && errno == EAGAIN) return;
  if (count < 0) return Drop(connection, /*is_orderly=*/false);
  connection.bytes_sent += count;
  if (connection.bytes_sent < connection.response.size()) return;
  connection.response = std::string();
  connection.state = Connection::State::kClosing;
  ::shutdown(connection.socket.get(), SHUT_WR);
}

// The client closes first. If we did, what it is still sending would reset the connection and take the response with
// it. And a client that closes with a response unread resets the connection itself, which tells us.
void Endpoint::AwaitHangUp(Connection& connection) {
  ReadBuffer buffer;
  const ssize_t count = ::recv(connection.socket.get(), buffer.data(), buffer.size(), 0);
  if (count == 0 || (count < 0 && errno != EAGAIN)) Drop(connection, /*is_orderly=*/count == 0);
}

void Endpoint::Drop(Connection& connection, bool is_orderly) {
  response_lost_ |= std::exchange(connection.has_last_response, false) && !is_orderly;
  connection.socket.Reset();
}

void Endpoint::Send(Connection& connection, int64_t status, std::string_view content_type, std::string_view body) {
  connection.reader = {};
  connection.state = Connection::State::kWriting;
  connection.response = "HTTP/1.1 " + std::to_string(status) + (status == 200 ? " OK" : " Error") +
                        "\r\nContent-Type: " + std::string(content_type) +
                        "\r\nContent-Length: " + std::to_string(body.size()) + "\r\nConnection: close\r\n\r\n";
  connection.response += body;
  Write(connection);
}

// Clients of both APIs can read an error of this shape.
void Endpoint::Refuse(Connection& connection, int status, const std::string& message) {
  Send(connection, status, "application/json",
       R"({"type":"error","error":{"type":"invalid_request_error","message":")" + message + R"("}})");
}

void Endpoint::Respond(int64_t status, std::string_view content_type, std::string_view body) {
  response_lost_ = false;
  for (Connection& connection : connections_) {
    connection.has_last_response = connection.state == Connection::State::kHeld;
    if (!connection.has_last_response) continue;
    char next = 0;
    response_lost_ = ::recv(connection.socket.get(), &next, 1, MSG_PEEK) == 0;
    Send(connection, status, content_type, body);
  }
}

bool Endpoint::ResponseWasLost() {
  for (Connection& connection : connections_) {
    if (!connection.has_last_response) continue;
    connection.state == Connection::State::kWriting ? Write(connection) : AwaitHangUp(connection);
  }
  return response_lost_;
}

void Endpoint::Close() {
  listener_.Reset();
  connections_.clear();
}

}  // namespace baton::guest
