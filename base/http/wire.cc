#include "base/http/wire.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <new>

#include "base/status.h"
#include "base/tls_context.h"

namespace baton::http {
namespace {

bool MustRetry(ssize_t count) { return count < 0 && (errno == EAGAIN || errno == EINTR); }

class ClearWire final : public Wire {
 public:
  explicit ClearWire(int socket) : socket_(socket) {}

  Progress Receive(std::span<char, kBufferBytes> buffer) override {
    const ssize_t count = ::recv(socket_, buffer.data(), buffer.size(), 0);
    return MustRetry(count) ? Progress{.await = POLLIN} : Progress{count};
  }

  Progress Send(std::string_view bytes) override {
    const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return MustRetry(count) ? Progress{.await = POLLOUT} : Progress{count};
  }

  void EndSending() override { ::shutdown(socket_, SHUT_WR); }

 private:
  const int socket_;
};

// OpenSSL's own socket writer raises SIGPIPE. The data of this one is a ClearWire.
const BIO_METHOD* QuietWriter() {
  static const BIO_METHOD* const kMethod = [] {
    BIO_METHOD* method = ::BIO_meth_new(BIO_TYPE_SOURCE_SINK, "socket without SIGPIPE");
    ::BIO_meth_set_write(method, [](BIO* writer, const char* bytes, int size) {
      const Wire::Progress progress =
          static_cast<ClearWire*>(::BIO_get_data(writer))->Send({bytes, static_cast<size_t>(size)});
      BIO_clear_retry_flags(writer);
      if (progress.await != 0) BIO_set_retry_write(writer);
      return static_cast<int>(progress.bytes);
    });
    ::BIO_meth_set_ctrl(method, [](BIO*, int command, int64_t, void*) { return int64_t{command == BIO_CTRL_FLUSH}; });
    return method;
  }();
  return kMethod;
}

class TlsWire final : public Wire {
 public:
  TlsWire(SSL_CTX* context, int socket) : clear_(socket), session_(::SSL_new(context), ::SSL_free) {
    if (session_ == nullptr || ::SSL_set_rfd(session_.get(), socket) != 1) throw std::bad_alloc();
    BIO* writer = ::BIO_new(QuietWriter());
    if (writer == nullptr) throw std::bad_alloc();
    ::BIO_set_data(writer, &clear_);
    ::BIO_set_init(writer, 1);
    ::SSL_set0_wbio(session_.get(), writer);
    SSL_set_mode(session_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
    // HTTP's own framing shows a body that was cut short.
    ::SSL_set_options(session_.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    ::SSL_set_accept_state(session_.get());
  }

  Progress Receive(std::span<char, kBufferBytes> buffer) override {
    if (is_broken_) return {};
    ::ERR_clear_error();
    const Progress progress = Interpret(::SSL_read(session_.get(), buffer.data(), buffer.size()));
    if (is_broken_ && ERR_GET_REASON(::ERR_peek_error()) == SSL_R_HTTP_REQUEST) {
      clear_.Receive(buffer);  // Closing with bytes unread would reset the connection.
      clear_.Send(
          "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n"
          R"({"code":400,"message":"this port speaks TLS; use https://"})");
    }
    return progress;
  }

  Progress Send(std::string_view bytes) override {
    if (is_broken_) return {};
    ::ERR_clear_error();
    const Progress progress =
        Interpret(::SSL_write(session_.get(), bytes.data(), static_cast<int>(std::min(bytes.size(), kBufferBytes))));
    return progress.bytes == 0 ? Progress{} : progress;
  }

  void EndSending() override {
    if (!is_broken_) ::SSL_shutdown(session_.get());
    clear_.EndSending();
  }

 private:
  Progress Interpret(int result) {
    switch (::SSL_get_error(session_.get(), result)) {
      case SSL_ERROR_NONE:
        return {result};
      case SSL_ERROR_ZERO_RETURN:
        return {0};
      case SSL_ERROR_WANT_READ:
        return {.await = POLLIN};
      case SSL_ERROR_WANT_WRITE:
        return {.await = POLLOUT};
      default:
        is_broken_ = true;
        return {};
    }
  }

  ClearWire clear_;
  const std::unique_ptr<SSL, void (*)(SSL*)> session_;
  bool is_broken_ = false;  // OpenSSL forbids any further use of the session.
};

}  // namespace

absl::StatusOr<WireMaker> NewWireMaker(const std::optional<TlsIdentity>& tls) {
  if (!tls) return WireMaker([](int socket) { return std::make_unique<ClearWire>(socket); });
  ASSIGN_OR_RETURN(std::shared_ptr<SSL_CTX> context, NewTlsContext(*tls));
  return WireMaker([context](int socket) { return std::make_unique<TlsWire>(context.get(), socket); });
}

}  // namespace baton::http
