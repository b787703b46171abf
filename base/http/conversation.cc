#include "base/http/conversation.h"

#include <httplib.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/clock.h"

namespace baton::http {
namespace {

// Longer than the 300 s for which E2B's SDK keeps a connection, so that the client is the one to close it.
constexpr absl::Duration kIdleTime = absl::Seconds(330);
constexpr absl::Duration kHeadTime = absl::Seconds(30);
constexpr int64_t kHeadBytes = 128 << 10;
constexpr absl::Duration kReplyTime = absl::Minutes(5);
// A body that nobody wanted is still read for a while, or the client would see a reset and not the reply.
constexpr absl::Duration kLingerTime = absl::Seconds(5);
constexpr int64_t kLingerBytes = 256 << 20;

// A socket with a buffer for reading, and limits on time and size that change with each phase of a request.
class SocketStream final : public httplib::Stream {
 public:
  SocketStream(int socket, Wire& wire) : socket_(socket), wire_(wire) {}

  void LimitReading(absl::Duration time, int64_t bytes = INT64_MAX) {
    read_deadline_ = MonotonicNow() + time;
    readable_bytes_ = bytes - std::ssize(unread_);
  }
  void LimitWriting(absl::Duration time) { write_deadline_ = MonotonicNow() + time; }

  // The library undoes percent escapes in headers, where HTTP has none, and would so change a key that holds a "%".
  // Between these calls, while it reads a byte at a time, each "%" after the first line is given to it as "%25".
  void BeginHead() { place_ = kFirstLine; }
  void EndHead() { place_ = kElsewhere; }

  bool is_readable() const override { return !unread_.empty(); }
  bool wait_readable() const override { return is_readable() || Await(POLLIN, read_deadline_); }
  bool wait_writable() const override { return true; }  // `write` waits.
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  socket_t socket() const override { return socket_; }
  time_t duration() const override { return 0; }

  // Waits until there is something to read. 0 if the client has closed, -1 after an error or at a limit.
  ssize_t Fill() {
    if (!unread_.empty()) return std::ssize(unread_);
    Wire::Progress progress{.await = POLLIN};
    while (progress.await != 0) {
      if (readable_bytes_ <= 0 || !Await(progress.await, read_deadline_)) return -1;
      progress = wire_.Receive(buffer_);
    }
    if (progress.bytes <= 0) return progress.bytes;
    unread_ = {buffer_.data(), static_cast<size_t>(progress.bytes)};
    readable_bytes_ -= progress.bytes;
    return progress.bytes;
  }

  ssize_t read(char* bytes, size_t size) override {
    if (const ssize_t filled = inserted_.empty() ? Fill() : 1; filled <= 0) return filled;
    std::string_view& source = inserted_.empty() ? unread_ : inserted_;
    const size_t count = source.copy(bytes, size);
    source.remove_prefix(count);
    if (place_ == kHeaders && bytes[0] == '%') inserted_ = "25";
    if (place_ == kFirstLine && bytes[0] == '\n') place_ = kHeaders;
    return static_cast<ssize_t>(count);
  }

  ssize_t write(const char* bytes, size_t size) override {
    for (size_t sent = 0; sent < size;) {
      const Wire::Progress progress = wire_.Send({bytes + sent, size - sent});
      if (progress.bytes < 0 && (progress.await == 0 || !Await(progress.await, write_deadline_))) return -1;
      sent += std::max<ssize_t>(progress.bytes, 0);
    }
    return static_cast<ssize_t>(size);
  }

 private:
  bool Await(int16_t events, absl::Time deadline) const {
    pollfd watched{.fd = socket_, .events = events};
    for (absl::Duration left; (left = deadline - MonotonicNow()) > absl::ZeroDuration();) {
      const int64_t millis = absl::ToInt64Milliseconds(std::min(left, absl::Hours(1))) + 1;
      if (::poll(&watched, 1, static_cast<int>(millis)) > 0) return true;
    }
    return false;
  }

  const int socket_;
  Wire& wire_;
  std::array<char, Wire::kBufferBytes> buffer_;
  std::string_view unread_;
  std::string_view inserted_;
  enum { kFirstLine, kHeaders, kElsewhere } place_ = kElsewhere;
  int64_t readable_bytes_ = 0;
  absl::Time read_deadline_;
  absl::Time write_deadline_;
};

struct Exchange {
  SocketStream& stream;
  Request request;
  int status = 0;  // Once a response has been begun.
};

// The library gives its handlers no argument of ours.
thread_local Exchange* current_exchange = nullptr;

std::string MalformedBody(int status) {
  return absl::StrCat(R"({"code":)", status,
                      R"(,"message":"the request is not HTTP/1.1, or has a line over 8 KiB or over 100 headers"})");
}

// Takes from the library the parsing and framing of messages. Its threads poll while idle and are too few for streams,
// and its decoders accept a truncated gzip body and misread file names, so those parts are not used.
class Parser final : public httplib::Server {
 public:
  explicit Parser(http::Handler handler) : handler_(std::move(handler)) {
    svr_sock_ = 0;  // Any valid value: the library cuts streams short while it believes that it has stopped.
    set_payload_max_length(SIZE_MAX);
    set_keep_alive_timeout(absl::ToInt64Seconds(kIdleTime));
    set_keep_alive_max_count(INT32_MAX);
    const HandlerWithContentReader with_body = [this](const httplib::Request&, httplib::Response& out,
                                                      const httplib::ContentReader& reader) { Answer(&reader, out); };
    Post("/", with_body).Put("/", with_body).Patch("/", with_body).Delete("/", with_body);
    set_pre_routing_handler([this](const httplib::Request& in, httplib::Response& out) {
      if (in.method == "POST" || in.method == "PUT" || in.method == "PATCH" || in.method == "DELETE") {
        return HandlerResponse::Unhandled;
      }
      Answer(nullptr, out);
      return HandlerResponse::Handled;
    });
    set_error_handler(HandlerWithResponse([](const httplib::Request&, httplib::Response& out) {
      if (!out.body.empty()) return HandlerResponse::Unhandled;
      if (out.status < 500) out.set_content(MalformedBody(out.status), "application/json");
      return HandlerResponse::Handled;
    }));
    set_post_routing_handler([](const httplib::Request&, httplib::Response& out) {
      current_exchange->status = out.status;
      current_exchange->stream.LimitReading(kLingerTime, kLingerBytes);
      current_exchange->stream.LimitWriting(out.content_provider_ ? absl::InfiniteDuration() : kReplyTime);
    });
  }

  void Serve(Connection& connection, Wire& wire) {
    SocketStream stream(connection.socket.get(), wire);
    do {
      connection.is_answering = false;
      stream.LimitReading(kIdleTime);
      if (stream.Fill() <= 0) return;
    } while (ServeOne(connection, stream));
    connection.is_answering = false;
    wire.EndSending();
    stream.LimitReading(kLingerTime, kLingerBytes);
    for (std::array<char, 4096> unwanted; stream.read(unwanted.data(), unwanted.size()) > 0;) {
    }
  }

 private:
  // Whether another request may follow.
  bool ServeOne(Connection& connection, SocketStream& stream) {
    stream.BeginHead();
    stream.LimitReading(kHeadTime, kHeadBytes);
    stream.LimitWriting(kReplyTime);
    Exchange exchange{stream, {.stopping = connection.stopping, .abandoned = connection.abandoned.get_token()}};
    exchange.request.socket = stream.socket();
    current_exchange = &exchange;
    bool closed = false;
    const bool written = process_request(stream, "", 0, "", 0, false, closed, [&](httplib::Request& in) {
      connection.is_answering = true;
      stream.EndHead();
      TakeHead(in, exchange.request);
    });
    current_exchange = nullptr;
    if (exchange.status == 0) {
      const std::string body = MalformedBody(400);
      const std::string reply = absl::StrCat("HTTP/1.1 400 Bad Request\r\nConnection: close\r\n",
                                             "Content-Length: ", body.size(), "\r\n\r\n", body);
      stream.write(reply.data(), reply.size());
    }
    return written && !closed && exchange.status < 400;  // With an error, the library announces a close.
  }

  // Leaves the library a request that it will route to us and whose body it will not interpret.
  static void TakeHead(httplib::Request& in, Request& request) {
    request.method = in.method;
    request.path = std::exchange(in.path, "/");
    request.query = {in.params.begin(), in.params.end()};
    for (const auto& [name, value] : in.headers) request.headers.emplace(absl::AsciiStrToLower(name), value);
    for (const char* name : {"Content-Type", "Content-Encoding", "Upgrade"}) in.headers.erase(name);
    in.ranges.clear();
    if (!in.has_header("Content-Length") && !in.has_header("Transfer-Encoding")) in.set_header("Content-Length", "0");
  }

  void Answer(const httplib::ContentReader* reader, httplib::Response& out) const {
    Exchange& exchange = *current_exchange;
    exchange.request.read_body = [&](const Sink& sink) {
      absl::Status status;
      exchange.stream.LimitReading(absl::InfiniteDuration());
      const auto take = [&](const char* bytes, size_t size) { return (status = sink({bytes, size})).ok(); };
      if (reader == nullptr || (*reader)(take) || !status.ok()) return status;
      return absl::InvalidArgumentError("the request's body is cut short or badly framed");
    };
    Response response = handler_(exchange.request);
    out.status = response.status;
    out.set_header("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : response.headers) out.set_header(name, value);
    if (!response.body.empty()) out.set_content(std::move(response.body), response.content_type);
    if (!response.stream) return;
    out.set_chunked_content_provider(response.content_type,
                                     [stream = std::move(response.stream)](size_t, httplib::DataSink& client) {
                                       const absl::Status status = stream([&](std::string_view piece) {
                                         if (piece.empty() || client.write(piece.data(), piece.size()))
                                           return absl::OkStatus();
                                         return absl::CancelledError("the client has gone");
                                       });
                                       if (status.ok()) client.done();
                                       return status.ok();
                                     });
  }

  const http::Handler handler_;
};

}  // namespace

Converse NewConverse(Handler handler, WireMaker new_wire) {
  return [parser = std::make_shared<Parser>(std::move(handler)), new_wire = std::move(new_wire)](
             Connection& connection) { parser->Serve(connection, *new_wire(connection.socket.get())); };
}

}  // namespace baton::http
